"""What a user is told when a command gives no answer."""

import base64
import random

import pytest

from gpunode.transport.capture import NOT_STARTED, STARTED, SUDO_ASKS, CommandCapture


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


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize(
    "prompt",
    [
        SUDO_ASKS,
        f"[sudo: {SUDO_ASKS}] Password: ",
        f"[sudo: {SUDO_ASKS}] Password: \n",
        f"[sudo: {SUDO_ASKS}] Password for me@EXAMPLE.COM: **\b \b\b \b\r\n",
        f"[sudo: {SUDO_ASKS}] \u5bc6\u7801\uff1a",
    ],
)
def test_the_prompt_of_either_sudo_is_not_taken_for_that_of_su_or_for_output(prompt, stream):
    output = CommandCapture()
    output.feed(stream, prompt.encode())
    assert (output.sudo_prompts, output.su_asks, output.preamble_text().strip()) == (1, False, "")
    output.feed(stream, b"Password: ")
    assert output.su_asks


def test_a_commands_errors_lack_the_prompt_of_sudo_rs():
    output = CommandCapture()
    output.feed("stderr", f"[sudo: {SUDO_ASKS}] Password: \nerror: mine\n".encode())
    output.feed("stdout", f"{STARTED}\n".encode())
    assert output.streams["stderr"] == b"error: mine\n"


def test_a_whole_line_that_ends_in_a_colon_asks_for_no_password():
    output = CommandCapture()
    output.feed("stderr", b"Your quotas:\n")
    assert not output.su_asks
