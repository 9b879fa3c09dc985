"""The rules, one to a file and grouped by topic. `registry` finds each module that defines `RULE`."""
