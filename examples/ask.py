"""Asks the server one question, through the ordinary OpenAI client."""

import os
import sys

from openai import OpenAI

url = os.environ.get("LETHEGATE_URL", "http://127.0.0.1:8000")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ.get("VLLM_API_KEY", "none"))
reply = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": " ".join(sys.argv[1:])}],
    temperature=0,
    max_tokens=60,
)
print(f"{reply.choices[0].message.content} [{reply.choices[0].finish_reason}]")
