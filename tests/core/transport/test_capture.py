"""What a user is told when a command gives no answer."""

import base64
import random

from gpunode.transport.capture import NOT_STARTED, CommandCapture


def failure_after(stderr):
    output = CommandCapture()
    output.feed("stderr", stderr.encode())
    return output.failure()


def test_a_shell_that_quotes_our_input_is_recognised_though_masking_cuts_the_quote_up():
    inputs = [base64.b64encode(random.Random(seed).randbytes(3000)).decode() for seed in range(40)]
    assert {failure_after(f"sh: 2: {one}: not found\n") for one in inputs} == {NOT_STARTED}


def test_other_words_of_a_login_are_passed_on():
    assert (
        failure_after("This account is currently not available.\n")
        == "This account is currently not available."
    )
