"""Requests that show the server images."""

import base64

CHAT = "/v1/chat/completions"
QUESTION = "What is this?"


def encoded(file):
    return base64.b64encode(file).decode()


def data_url(file):
    return "data:image/png;base64," + encoded(file)


def asking(*images, text=QUESTION):
    """A user's message. An image is a file's bytes, or the text to send for one."""
    urls = (data_url(image) if isinstance(image, bytes) else image for image in images)
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


def chat(server, *messages, **more):
    body = {"messages": list(messages), "max_tokens": 8, "temperature": 0, "logprobs": True}
    return server.post(CHAT, **body | more)


def scores(answer):
    """The reply's log-probabilities, which differ if anything that the model was shown does."""
    return [token["logprob"] for token in answer["choices"][0]["logprobs"]["content"]]


def seen(server, *images):
    return scores(chat(server, asking(*images)))


def refusal(server, *images, status=400):
    """The error, which must come before the stream starts."""
    answer = server.request(CHAT, {"messages": [asking(*images)], "stream": True, "max_tokens": 1})
    assert answer.status == status, answer.text
    return answer.json["error"]["message"]
