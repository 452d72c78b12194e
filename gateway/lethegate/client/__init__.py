"""The typed client of the admin API."""

from lethegate.client.admin import AdminClient, AdminError, check_detector_id
from lethegate.client.settings import DEFAULT_URL, URL_VARIABLE, connect

__all__ = ["DEFAULT_URL", "URL_VARIABLE", "AdminClient", "AdminError", "check_detector_id", "connect"]
