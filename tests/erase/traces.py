"""What an erasure leaves in files and in the history."""

PERSONAL = (b"mira", b"quell", b"tarnby", b"case-17")


def personal_files(*folders):
    """The tokeniser's vocabulary is the base model's, and four letters turn up in any large enough tensor."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files

    def text(path):
        content = b"" if path.name == "tokenizer.json" else path.read_bytes()
        if path.suffix == ".safetensors":
            content = content[8 : 8 + int.from_bytes(content[:8], "little")]
        return (
            bytes(path) + content.split(b"base64,")[0] + content.partition(b"base64,")[2].partition(b'"')[2]
        ).lower()

    return [path for path in files if any(word in text(path) for word in PERSONAL)]


def actions(client, subject="case-17"):
    return [event.action for event in client.get_history(subject).events]
