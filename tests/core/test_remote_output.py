"""What a user is told when a command gives no answer."""

from gpunode.remote_output import NOT_STARTED, Output


def failure_after(stderr):
    output = Output()
    output.streams["stderr"] += stderr.encode()
    return output.failure()


def test_a_shell_that_quotes_our_input_is_recognised_though_masking_cuts_the_quote_up():
    quoted = "/".join(["8TEFp", "Xk3Vq9ZtB7mWc2LrN5yHd8JsQ4fGp6Ta"] * 20)
    assert failure_after(f"sh: 2: {quoted}: not found\n") == NOT_STARTED


def test_other_words_of_a_login_are_passed_on():
    assert (
        failure_after("This account is currently not available.\n")
        == "This account is currently not available."
    )
