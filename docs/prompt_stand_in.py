"""Stand in for the questions, the model and the agent in prompt.md. Nothing here is a model."""

import json
import os
import random
import re
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

IDEAS = (
    "Reply with the number alone.",
    "You are a world expert.",
    "Check each carry.",
    "Explain your answer.",
)


def questions():
    draw = random.Random(0).randrange
    sums = {f"q{number}": (draw(100, 999), draw(100, 999)) for number in range(300)}
    Path("references").mkdir(exist_ok=True)
    Path("questions.json").write_text(json.dumps({id: f"What is {a} + {b}?" for id, (a, b) in sums.items()}))
    Path("references/answers.json").write_text(json.dumps({id: str(a + b) for id, (a, b) in sums.items()}))


def answer(prompt, question):
    """Two of the ideas help and one harms. Any change of the prompt also reshuffles a few answers."""
    luck = random.Random(
        question if random.Random(prompt + question).random() < 0.9 else prompt + question[::-1]
    )
    number = sum(map(int, re.findall(r"\d+", question)))
    number -= 10 * (luck.random() < (0.1 if "carry" in prompt else 0.35))
    chatty = luck.random() < (0.7 if "Explain" in prompt else 0.0 if "alone" in prompt else 0.4)
    return f"The answer is {number}." if chatty else str(number)


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = [message["content"] for message in request["messages"]]
        choice = {"message": {"content": answer(*texts)}}
        self.send_response(200)
        self.end_headers()
        usage = {"total_tokens": len(" ".join(texts)) // 4}
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def serve(port):
    HTTPServer(("127.0.0.1", int(port)), Service).serve_forever()


def edit():
    idea = IDEAS[(int(os.environ["RATCHET_EXPERIMENT"]) - 1) % len(IDEAS)]
    with open("prompt.txt", "a") as file:
        print(idea, file=file)
    print(f'Hypothesis: Add "{idea}"')


{"questions": questions, "serve": serve, "edit": edit}[sys.argv[1]](*sys.argv[2:])
