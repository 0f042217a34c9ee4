"""For commands that own a server, and must stop it however they end."""

import signal


def treat_termination_as_interrupt() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
