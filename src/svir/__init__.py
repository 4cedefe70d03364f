"""Call language models in production: a streaming client made of small layers."""

from svir.core.call.scope import current_route
from svir.core.client.blocking import BlockingClient, BlockingStream
from svir.core.client.client import Client
from svir.core.errors import (
    AttachmentError,
    AuthenticationError,
    BadRequestError,
    ClosedError,
    ConfigError,
    ContentFilterError,
    ContextOverflowError,
    Error,
    ErrorKind,
    InvalidDataError,
    ProtocolError,
    QuotaExhaustedError,
    RateLimitedError,
    RejectedError,
    ResponseLimitError,
    ServerError,
    TimedOutError,
    TransportError,
    TruncatedStreamError,
    UnsupportedError,
)
from svir.core.model.attachments import Document, Image, TextFile
from svir.core.model.completion import Completion, FinishReason, Timing, Usage
from svir.core.model.embeddings import Embeddings
from svir.core.model.events import Completed, Event, Progress, Signature, ToolCallDelta
from svir.core.model.limits import Limits
from svir.core.model.listing import Model
from svir.core.model.message import Message
from svir.core.model.parts import (
    Citation,
    Native,
    Opaque,
    Part,
    Reasoning,
    ReasoningSource,
    Text,
    ToolCall,
    ToolResult,
)
from svir.core.model.request import Request
from svir.core.model.schema import Schema
from svir.core.model.tool import Tool
from svir.core.outcome import Charge, Outcome, Response
from svir.core.route import Route
from svir.core.service import Layer, Service, layer
from svir.core.stream.event_stream import EventStream
from svir.core.tools import ToolError, Tools

__all__ = [
    "AttachmentError",
    "AuthenticationError",
    "BadRequestError",
    "BlockingClient",
    "BlockingStream",
    "Charge",
    "Citation",
    "Client",
    "ClosedError",
    "Completed",
    "Completion",
    "ConfigError",
    "ContentFilterError",
    "ContextOverflowError",
    "Document",
    "Embeddings",
    "Error",
    "ErrorKind",
    "Event",
    "EventStream",
    "FinishReason",
    "Image",
    "InvalidDataError",
    "Layer",
    "Limits",
    "Message",
    "Model",
    "Native",
    "Opaque",
    "Outcome",
    "Part",
    "Progress",
    "ProtocolError",
    "QuotaExhaustedError",
    "RateLimitedError",
    "Reasoning",
    "ReasoningSource",
    "RejectedError",
    "Request",
    "Response",
    "ResponseLimitError",
    "Route",
    "Schema",
    "ServerError",
    "Service",
    "Signature",
    "Text",
    "TextFile",
    "TimedOutError",
    "Timing",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolError",
    "ToolResult",
    "Tools",
    "TransportError",
    "TruncatedStreamError",
    "UnsupportedError",
    "Usage",
    "current_route",
    "layer",
]
