from typing import Annotated, Self

from fastapi import Query, Response
from pydantic import BaseModel, Field

from optserve_api.common import After, Id, Items, Limit, Moment, Services
from optserve_api.routing import resource
from optserve_store import webhooks
from optserve_store.webhooks import Delivery, Webhook

router = resource("webhooks")


class WebhookReply(BaseModel):
    id: str = Field(description="The header `webhook-id` of every attempt.")
    subject: str = Field(description="The id of the work whose ending it tells of.")
    host: str
    state: Delivery = Field(description="`pending` until its subject has ended, and between attempts.")
    attempts: int
    error: str | None = Field(description="Why the latest attempt failed.")
    created_at: Moment

    @classmethod
    def of(cls, webhook: Webhook) -> Self:
        return cls.model_validate(webhook, from_attributes=True)


@router.get("")
def list_webhooks(
    store: Services, subject: Annotated[Id | None, Query()] = None, limit: Limit = 100, after: After = None
) -> Items[WebhookReply]:
    """Newest first. One is made by each request that has the field `webhook`."""
    page = webhooks.page(store.database, limit, after, subject)
    return Items(items=[WebhookReply.of(each) for each in page.items], next=page.next)


@router.get("/{id}")
def read_webhook(id: str, store: Services) -> WebhookReply:
    return WebhookReply.of(webhooks.get(store.database, id))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_webhook(id: str, store: Services) -> None:
    """Nothing more of it is sent."""
    webhooks.remove(store.database, id)
