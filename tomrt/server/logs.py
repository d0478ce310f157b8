"""The server's log, which every one of its processes writes."""

import logging

log = logging.getLogger("tomrt")


def start_log() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    log.setLevel(logging.INFO)
