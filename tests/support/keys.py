"""Stored keys for a test, and a server as their holders see it."""

from contextlib import contextmanager
from copy import copy

import httpx


def holding(server, secret):
    """The same server, for someone who sends this secret on every route."""
    seen = copy(server)
    seen._key = secret
    seen.http = httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {secret}"}, timeout=300)
    return seen


@contextmanager
def temporary_keys(server):
    """Gives a function that makes a key, and returns the server as its holder sees it. All are revoked at the end."""
    made = []

    def make(role, name=None, **settings):
        key = (
            server.admin("POST", "keys", json={"name": name or role, "role": role} | settings).raise_for_status().json()
        )
        made.append(holder := holding(server, key["secret"]))
        holder.key_id = key["id"]
        return holder

    try:
        yield make
    finally:
        for holder in made:
            holder.http.close()
            server.admin("DELETE", f"keys/{holder.key_id}")
