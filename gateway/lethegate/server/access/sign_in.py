"""The console's way through the provider. These routes need no key, and the page itself calls no other host."""

from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, StringConstraints

from lethegate.server.access.oidc import Attempt, Provider
from lethegate.server.routes import SIGN_IN

_Text = Annotated[str, StringConstraints(min_length=1, max_length=4_096)]


class Offer(BaseModel):
    single_sign_on: bool


class Departure(BaseModel):
    redirect_uri: _Text  # the provider accepts only those that are registered with it


class Return(Departure):
    code: _Text
    verifier: _Text
    nonce: _Text


class Token(BaseModel):
    token: str


def router(provider: Provider | None) -> APIRouter:
    routes = APIRouter(prefix=SIGN_IN)

    def configured() -> Provider:
        if provider is None:
            raise HTTPException(404, "This server has no sign-in provider.")
        return provider

    @routes.get("")
    async def offer() -> Offer:
        return Offer(single_sign_on=provider is not None)

    @routes.post("/begin")
    async def begin(body: Departure) -> Attempt:
        return await configured().begin(body.redirect_uri)

    @routes.post("/finish")
    async def finish(body: Return) -> Token:
        return Token(token=await configured().finish(body.code, body.redirect_uri, body.verifier, body.nonce))

    return routes
