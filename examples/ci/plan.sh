#!/bin/sh
# Usage: plan.sh TARGET [OPTION...]
# Writes plan/plan.json to apply later, plan/report.md to review, and plan/comment.md to post.
# It needs REPORT_URL, where the whole report will be, and COMMENT_BYTES, the most that a comment may have.
set -eu

mkdir -p plan
status=0
gpunode plan "$@" --out plan/plan.json --markdown plan/report.md || status=$?

if [ "$(wc -c <plan/report.md)" -le "$COMMENT_BYTES" ]; then
    cp plan/report.md plan/comment.md
else
    # The verdict and the totals. A report that was cut off would pass for the whole plan.
    {
        head -n 4 plan/report.md
        tail -n 1 plan/report.md
        printf '\nThe report is too long for a comment. Review [all of it](%s).\n' "$REPORT_URL"
    } >plan/comment.md
fi

# 2 says that changes are pending or errors were found, and that is what the review is for.
[ "$status" = 2 ] || exit "$status"
