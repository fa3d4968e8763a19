"""HTTP requests to IBM with timeouts, one post for each job, and errors that hold no credential.

By default the client waits for ever on a silent server, posts a job again after a 5xx though the first may be
running, and gives up at the first 429.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime import QiskitRuntimeService
from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError
from urllib3.util import Retry

from qphn._compat.ibm_runtime import replace_http_adapter
from qphn.errors import ServiceError

REQUEST_TIMEOUT_SECONDS = 60.0
SUBMISSION_TIMEOUT_SECONDS = 900.0  # as in the client: the service may take that long to accept a job
BACKOFF_FACTOR = 1.0  # six retries then outlast a rate limit of one minute
_MAX_READ_RETRIES = 3


class RetryAdapter(HTTPAdapter):
    """Repeats a request only where that cannot create a second job.

    Attributes:
        may_have_posted: Whether a job was posted and not definitely rejected.
    """

    may_have_posted = False

    def send(self, request: PreparedRequest, **options: Any) -> Response:  # type: ignore[override]
        is_submission = request.method == "POST" and request.path_url.endswith("/jobs")
        self.max_retries = Retry(
            total=6,
            connect=3,
            read=False if is_submission else _MAX_READ_RETRIES,
            other=0,
            allowed_methods=None,
            status_forcelist=[429] if is_submission else [429, *range(500, 600)],
            backoff_factor=BACKOFF_FACTOR,
            respect_retry_after_header=False,  # it would repeat a submission after a 503
            raise_on_status=False,
        )
        options["timeout"] = SUBMISSION_TIMEOUT_SECONDS if is_submission else REQUEST_TIMEOUT_SECONDS
        return self._submit_job(request, options) if is_submission else self._read_response(request, options)

    def _submit_job(self, request: PreparedRequest, options: dict[str, Any]) -> Response:
        self.may_have_posted = True
        try:
            response = super().send(request, **options)
        except RequestException as error:  # a refused connection is a ConnectTimeoutError too
            self.may_have_posted = not isinstance(getattr(error.args[0], "reason", None), ConnectTimeoutError)
            raise
        self.may_have_posted = not 400 <= response.status_code < 500
        return response

    def _read_response(self, request: PreparedRequest, options: dict[str, Any]) -> Response:
        """Read the body too: ``Retry`` covers a dropped connection only until the headers arrive."""
        for _ in range(_MAX_READ_RETRIES):
            response = super().send(request, **options)
            try:
                response.content  # noqa: B018
            except RequestException:
                continue
            return response
        return super().send(request, **options)


@contextmanager
def use_retry_adapter(
    service: QiskitRuntimeService, purpose: str, advice: str = ": nothing is lost, so try again"
) -> Iterator[RetryAdapter]:
    """Send the requests of ``service`` through a ``RetryAdapter``; raise errors as ``ServiceError``."""
    try:
        with closing(RetryAdapter()) as adapter, replace_http_adapter(service, adapter):
            yield adapter
    except (QiskitError, RequestException) as error:
        server_message = redact_credentials(service, getattr(error, "message", str(error)))
        raise ServiceError(f"could not {purpose} ({server_message}){advice}") from None


def redact_credentials(service: QiskitRuntimeService, text: str) -> str:
    """Return ``text`` on one short line, without the API key, a token or a proxy's password."""
    text = text.replace(service.active_account()["token"].strip(), "…")
    text = re.sub(r"(?<=Bearer )\S+|(?<=://)[^/\s]+(?=@)", "…", text)
    return " ".join(text.split())[:400]
