"""The three services behind a server, opened together."""

from optserve_store.blobs import Blobs
from optserve_store.broker import Broker
from optserve_store.database import Database
from optserve_store.settings import Settings


class Store:
    def __init__(self, settings: Settings) -> None:
        urls = settings.require("database_url", "broker_url", "storage_url")
        database_url, self.broker_url, self.storage_url = urls
        self.settings = settings
        self.database = Database(database_url)
        self.broker = Broker(self.broker_url)
        self.blobs = Blobs(self.storage_url)
