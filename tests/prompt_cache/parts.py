"""Small parts that the prompt cache's tests share."""

SHARED_KINDS = ["sqlite", "redis", "s3", "folder"]


class Clock:
    def __init__(self):
        self.now = 1_000_000.0

    def __call__(self):
        return self.now


class Engine:
    """Numbers its replies, and keeps the hit that each call was handed."""

    def __init__(self):
        self.hits = []

    def __call__(self, hit):
        self.hits.append(hit)
        return f"reply {len(self.hits)}"


class Notes(list):
    def note(self, custom_type, data):
        self.append((custom_type, data))


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def seen(hit):
    return hit and (hit.value, hit.matched, hit.total)
