"""The fields, tools and parts that the gateway understands. Nothing else passes unless allowed.

A shape maps the name of each known field to a `Rule`, or to the shape of the object in it. A list
has the shape of its items. A `type` only chooses the shape, so a false one gains nothing.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import TypeAlias


class Rule(Enum):
    VALUE = auto()  # A string, a number or a boolean.
    NUMBERS = auto()  # An object with any keys, whose values are numbers.
    DATA = auto()  # JSON that the vendor does not act on, such as a schema or a call's arguments.
    LINK = auto()  # A URL that the vendor fetches.
    TOOL = auto()  # The definition of a tool.


Shape: TypeAlias = Mapping[str, "Rule | Shape"]

BARE = ""
"""In a shape, the key of the rule for a value that stands in place of the object."""

VALUE, DATA, LINK, TOOL = Rule.VALUE, Rule.DATA, Rule.LINK, Rule.TOOL


def _shape(values: str = "", /, **fields: Rule | Shape) -> dict[str, Rule | Shape]:
    """Make a shape from the names of its plain values, and its other fields."""
    return {**dict.fromkeys(values.split(), VALUE), **fields}


def _or_bare(rule: Rule, shape: Shape) -> Shape:
    return {BARE: rule, **shape}


_MARKS = _shape(cache_control=_shape("type ttl scope"), prompt_cache_breakpoint=_shape("mode"))
_PLACE = _shape("type city country region timezone")
_LOCATION = _shape("latitude longitude", **_PLACE, approximate=_PLACE)
_FORMAT = _shape(
    "type name description strict grammar regex triggers",
    schema=DATA,
    json_schema=_shape("name description strict", schema=DATA),
    structures=_shape("begin end", schema=DATA),
)
_NAMED = _shape("name")

CITATION = _shape(
    """
    type url title source cited_text document_title document_index search_result_index index
    encrypted_index start_index end_index start_char_index end_char_index start_page_number
    end_page_number start_block_index end_block_index filename
    """,
    url_citation=_shape("url title content start_index end_index"),
)
REASONING_ENTRY = _shape("type text")
REASONING_ITEM = _shape(
    "id encrypted_content format", summary=REASONING_ENTRY, content=REASONING_ENTRY
)
REASONING_DETAIL = _shape("type id format index text summary signature data")

# The passthrough fields of a request, a message, a part or a tool.
FIELDS = _shape(
    """
    top_k top_a min_p typical_p frequency_penalty presence_penalty repetition_penalty
    repeat_penalty logprobs top_logprobs verbosity truncation include prefix
    prompt_cache_key prompt_cache_retention
    reasoning_content reasoning_format include_reasoning clear_thinking
    user safety_identifier name role status detail context
    parallel_tool_calls max_tool_calls defer_loading eager_input_streaming toolset_name
    thoughtSignature
    """,
    **_MARKS,
    logit_bias=Rule.NUMBERS,
    prompt_cache_options=_shape("mode ttl"),
    text=_shape("verbosity", format=_FORMAT),
    response_format=_FORMAT,
    output_config=_shape("effort", format=_FORMAT, task_budget=_shape("type total remaining")),
    thinking=_or_bare(
        VALUE,
        _shape(
            "type budget_tokens display clear_thinking keep",
            block_binding=_shape("prefix_mismatch_behavior"),
        ),
    ),
    reasoning=_or_bare(
        VALUE, _shape("effort summary generate_summary context mode enabled exclude max_tokens")
    ),
    metadata=DATA,
    citations=_shape("enabled", **CITATION),
    annotations=CITATION,
    image_url=_shape("detail"),
    input_examples=DATA,
    tool_choice=_shape(
        "type name mode server_label disable_parallel_tool_use",
        function=_NAMED,
        tools=TOOL,
        allowed_tools=_shape("mode", tools=TOOL),
    ),
    web_search_options=_shape("search_context_size", user_location=_LOCATION),
    generationConfig=_shape(
        "topK presencePenalty frequencyPenalty responseLogprobs logprobs mediaResolution",
        thinkingConfig=_shape("includeThoughts thinkingBudget thinkingLevel"),
    ),
    toolConfig=_shape("includeServerSideToolInvocations"),
    inlineData=_shape("displayName"),
    fileData=_shape("displayName"),
    mediaResolution=_or_bare(VALUE, _shape("level")),
)

# Leaving these out would change what the request means, so they are refused instead.
REFUSED_FIELDS = frozenset({"mcp_servers", "cachedContent"})
# These turn something on even when they are empty.
SWITCHES = frozenset({"web_search_options", "googleSearch", "web_search"})
# These name something that is stored under the company's key.
STORED = frozenset({
    "file_id", "file_ids", "vector_store_id", "vector_store_ids", "container", "container_id",
})  # fmt: skip
# Some servers read these from any part that has them, whatever its type says.
PAYLOADS = frozenset({
    "uuid", "input_audio", "audio_url", "video_url", "image_embeds", "audio_embeds", "image_pil",
    "prompt_embeds",
})  # fmt: skip

_TOOL = _shape(
    "type name description strict defer_loading eager_input_streaming allowed_callers",
    **_MARKS,
    input_examples=DATA,
)
_GRAMMAR = _shape("type syntax definition", grammar=_shape("syntax definition"))
_SEARCH = _shape(
    """
    max_uses allowed_domains blocked_domains excluded_domains search_context_size
    search_content_types external_web_access response_inclusion
    """,
    **_TOOL,
    user_location=_LOCATION,
    filters=_shape("allowed_domains blocked_domains excluded_domains"),
    image_settings=_shape("caption max_results"),
    web_search=_shape(
        """
        enable search_engine search_query search_result search_prompt count content_size
        search_domain_filter search_recency_filter
        """
    ),
)
_COMPUTER = _shape(
    """
    environment display_width display_height display_width_px display_height_px display_number
    enable_zoom
    """,
    **_TOOL,
)
_SCHEMAS = _shape(parameters=DATA, input_schema=DATA, output_schema=DATA)

# Plain web search, and the tools that the caller runs itself, by their type without its date.
TOOLS: Mapping[str, Shape] = {
    "function": _shape(**_TOOL, **_SCHEMAS, function=_shape("name description strict", **_SCHEMAS)),
    "custom": _shape(
        **_TOOL, **_SCHEMAS, format=_GRAMMAR, custom=_shape("name description", format=_GRAMMAR)
    ),
    "namespace": _shape(**_TOOL, tools=TOOL),
    "web_search": _SEARCH,
    "web_search_preview": _SEARCH,
    "computer": _COMPUTER,
    "computer_use_preview": _COMPUTER,
    "text_editor": _shape("max_characters", **_TOOL),
    "shell": _shape(**_TOOL, environment=_shape("type", skills=_shape("name description path"))),
    "tool_search": _shape("execution", **_TOOL, parameters=DATA),
    **dict.fromkeys(("bash", "memory", "local_shell", "apply_patch"), _TOOL),
    **dict.fromkeys(("tool_search_tool_regex", "tool_search_tool_bm25"), _TOOL),
}
GEMINI_TOOLS: Mapping[str, Shape] = {
    "googleSearch": _shape(
        googleSearch=_shape(
            "excludeDomains blockingConfidence",
            timeRangeFilter=_shape("startTime endTime"),
            searchTypes=_shape(webSearch=_shape()),
        )
    ),
}

_CALLER = _shape("type tool_id caller_id")
_BLOCK = _shape("type", **_MARKS)
_RESULT = _shape("tool_use_id", **_BLOCK, caller=_CALLER)
_SOURCE = _shape("type media_type", url=LINK)
_REFERENCE = _shape("tool_name name", **_BLOCK)
_TOOL_CHANGE = _shape(
    **_BLOCK, tool=_shape("server_name", **_REFERENCE, definition=TOOL), definition=TOOL
)
_ITEM = _shape("type id call_id status created_by", caller=_CALLER)
_SAFETY_CHECK = _shape("id code message")
_ACTION = _shape("type button x y keys text scroll_x scroll_y", path=_shape("x y"))

# Attachments by link, and the uses and results of the tools above, which come back in a history.
PARTS: Mapping[str, Mapping[str, Shape]] = {
    "chat": {
        "image_url": _shape(**_BLOCK, image_url=_or_bare(LINK, _shape("detail", url=LINK))),
        "file": _shape(**_BLOCK, file=_shape("filename format", file_data=LINK)),
        "document_url": _shape("document_name", **_BLOCK, document_url=LINK),
        "tool_reference": _REFERENCE,
    },
    "messages": {
        "image": _shape(**_BLOCK, source=_SOURCE),
        "document": _shape("title context", **_BLOCK, source=_SOURCE, citations=_shape("enabled")),
        "server_tool_use": _shape("id name", **_BLOCK, input=DATA, caller=_CALLER),
        "web_search_tool_result": _shape(
            **_RESULT, content=_shape("type url title encrypted_content page_age error_code")
        ),
        "tool_search_tool_result": _shape(
            **_RESULT,
            content=_shape("type error_code error_message", tool_references=_REFERENCE),
        ),
        "tool_reference": _REFERENCE,
        "tool_addition": _TOOL_CHANGE,
        "tool_removal": _TOOL_CHANGE,
    },
    "responses": {
        "input_image": _shape("detail", **_BLOCK, image_url=LINK),
        "input_file": _shape("filename detail", **_BLOCK, file_url=LINK, file_data=LINK),
        "web_search_call": _shape(
            **_ITEM,
            action=_shape("type query queries url pattern", sources=_shape("type url name title")),
            results=_shape(
                """
                type url title snippet caption source_website_url thumbnail_url thumbnail_width
                thumbnail_height image_width image_height
                """,
                image_url=LINK,
            ),
        ),
        "tool_search_call": _shape("execution", **_ITEM, arguments=DATA),
        "tool_search_output": _shape("execution", **_ITEM, tools=TOOL),
        "computer_call": _shape(
            **_ITEM, action=_ACTION, actions=_ACTION, pending_safety_checks=_SAFETY_CHECK
        ),
        "computer_call_output": _shape(
            **_ITEM,
            output=_shape("type detail", image_url=LINK),
            acknowledged_safety_checks=_SAFETY_CHECK,
        ),
        "local_shell_call": _shape(
            **_ITEM, action=_shape("type command timeout_ms user working_directory", env=DATA)
        ),
        "local_shell_call_output": _shape("output", **_ITEM),
        "shell_call": _shape(
            **_ITEM,
            action=_shape("commands max_output_length timeout_ms"),
            environment=TOOLS["shell"]["environment"],
        ),
        "shell_call_output": _shape(
            "max_output_length",
            **_ITEM,
            output=_shape("stdout stderr created_by", outcome=_shape("type exit_code")),
        ),
        "apply_patch_call": _shape(**_ITEM, operation=_shape("type path diff")),
        "apply_patch_call_output": _shape("output", **_ITEM),
    },
}

# Gemini's parts have no type. Each is named by its one field that is not among these.
BESIDE_GEMINI_PARTS = _shape(
    "thought thoughtSignature", mediaResolution=FIELDS["mediaResolution"], partMetadata=DATA
)
GEMINI_PARTS: Mapping[str, Shape] = {
    "fileData": _shape("mimeType displayName", fileUri=LINK),
    "toolCall": _shape("id toolType", args=DATA),
    "toolResponse": _shape("id toolType", response=DATA),
}
GEMINI_PARTS_OF_TOOLS = {"executableCode": "codeExecution", "codeExecutionResult": "codeExecution"}

# Where each kind of attachment has its link. Without one it holds something else, such as audio.
LINKS = {
    "image_url": ("image_url", "url"),
    "file": ("file", "file_data"),
    "document_url": ("document_url",),
    "image": ("source", "url"),
    "document": ("source", "url"),
    "input_image": ("image_url",),
    "input_file": ("file_url",),
    "fileData": ("fileData", "fileUri"),
}
