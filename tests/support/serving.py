"""A real server on a loopback port, and the real `openai` client for it."""

import socket
import threading
from contextlib import contextmanager

import openai

from regdial.rewriting.loading import load_rewriter
from regdial.server.answering import Restyler
from regdial.server.app import server_of

ASKED = {"model": "regdial", "messages": [{"role": "user", "content": "I think that"}], "seed": 1, "max_tokens": 16}


def quick_restyler():
    return Restyler(lambda: load_rewriter(quick=True))


@contextmanager
def running(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        served = server_of(app)
        (thread := threading.Thread(target=served.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            served.should_exit = True
            thread.join()


def asker(url, key="unused"):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=60)
    return lambda **more: client.chat.completions.create(**ASKED | more)


def text_of(reply):
    return reply.choices[0].message.content
