"""The OCI function: runs every minute, and for OCI Events about instances and pools."""

import io
import json
import logging
import time
from datetime import datetime

from fdk.context import InvokeContext
from fdk.response import Response

from nodetide.runtime.entrypoints import oci_function

# fdk sets it to DEBUG, at which the libraries log every request.
logging.getLogger().setLevel(logging.WARNING)


def handle(context: InvokeContext, data: io.BytesIO) -> Response:
    seconds_left = datetime.fromisoformat(context.Deadline()).timestamp() - time.time()
    result = oci_function.handle(data.getvalue(), seconds_left, context.CallID())
    return Response(context, json.dumps(result), {"Content-Type": "application/json"})
