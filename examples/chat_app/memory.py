"""What is held about a user: their facts to correct or forget, their export and their erasure."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Body
from fastapi.responses import StreamingResponse

from examples.chat_app.users import User

router = APIRouter()


@router.get("/facts")
def list_facts(user: User) -> list[dict[str, Any]]:
    facts = user.memory.list()
    sources = {t.id: t for t in user.history.get(id for fact in facts for id in fact.source_ids)}
    return [
        {
            "id": fact.id,
            "text": fact.text,
            "sources": [sources[id].content for id in fact.source_ids if id in sources],
        }
        for fact in facts
    ]


@router.put("/facts/{fact_id}")
def correct(user: User, fact_id: str, text: Annotated[str, Body(embed=True)]) -> None:
    user.memory.update(fact_id, text)


@router.delete("/facts/{fact_id}")
def forget(user: User, fact_id: str) -> None:
    user.memory.forget(fact_id)


@router.get("/data")
def export(user: User) -> StreamingResponse:
    return StreamingResponse(
        (f"{json.dumps(entry)}\n" async for entry in user.aexport()),
        media_type="application/jsonl",
        headers={"Content-Disposition": 'attachment; filename="my-data.jsonl"'},
    )


@router.delete("/data")
def erase(user: User) -> dict[str, Any]:
    return {"not_removed": user.erase().not_removed}
