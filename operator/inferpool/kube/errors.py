"""How a call to the API server fails."""

from typing import Any


class ApiError(Exception):
    """An error response from the API server. A `status` of 0 means that there was no response."""

    def __init__(
        self, status: int, message: str, causes: list[dict[str, Any]] | None = None, retry_after_seconds: int = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes or []
        self.retry_after_seconds = retry_after_seconds

    @property
    def namespace_is_terminating(self) -> bool:
        return any(cause.get("reason") == "NamespaceTerminating" for cause in self.causes)
