"""One descriptor for each agent program.

A program also has a driver, dispatcher/agents/NAME.py, and an installer, adapters/hooks/NAME.py
(or adapters/NAME/installing.py, for a plugin). Both are found by its name.
"""

from bus.base.agent_program import AgentProgram, Gateway, Hooks, Trace, Wake

_ONE_PROMPT = r" (-p|--prompt|--acp)([ =]|$)"
_ACCOUNT_CLOSED = (
    r"|(account|organization|workspace) (has been|is|was) (disabled|deactivated|suspended)"
    r"|disabled organization|account_deactivated|CONSUMER_SUSPENDED"
)
_SESSION_HOOKS = {"SessionStart": "opened", "SessionEnd": "ended"}
_TURN_HOOKS = {
    "UserPromptSubmit": "prompted",
    "PermissionRequest": "waiting",
    "PostToolUse": "resumed",  # no hook fires when permission is given, but the tool then runs
    "Stop": "idle",
}

# Whichever program a bot's `acp` names. It has no folder or installer that the bus knows of.
ACP = AgentProgram(
    name="acp",
    title="an ACP agent",
    settings=("model", "persona"),
    failure_signs={
        "context_full": r"context.?(length|window|overflow)|prompt is too long|prompt budget",
        "rate_limited": r"\b429\b|(rate|usage).?limit|too many requests|quota|hit your .*limit",
        "logged_out": r"\b401\b|unauthorized|authentication|(invalid|incorrect).{1,3}api.key"
        r"|not logged in|ProviderAuthError" + _ACCOUNT_CLOSED,
    },
    folder_variable="",
)

CLAUDE = AgentProgram(
    name="claude",
    title="Claude Code",
    settings=("model", "persona"),
    failure_signs={
        "session_lost": r"No conversation found with session ID",
        "context_full": r"prompt is too long|exceed context limit|Conversation too long",
        "rate_limited": r"\bHTTP (429|529)\b|You've hit your|usage limit reached",
        "logged_out": r"\bHTTP 401\b|/login|Failed to authenticate|Credit balance is too low"
        + _ACCOUNT_CLOSED,
    },
    folder_variable="CLAUDE_CONFIG_DIR",
    reports_cost=True,
    writing_tools=("Edit", "Write", "NotebookEdit"),
    session_variables=("CLAUDE_CODE_SESSION_ID",),
    marker_variable="CLAUDECODE",
    hooks=Hooks(
        {
            **_SESSION_HOOKS,
            **_TURN_HOOKS,
            "PostToolUseFailure": "resumed",
            "StopFailure": "failed",
            "Notification": None,
        },
        trace=Trace({"status": "idle"}, "{folder}/sessions/{pid}.json", time="statusUpdatedAt"),
    ),
    plannotator_origin="claude-code",
)

CODEX = AgentProgram(
    name="codex",
    title="Codex",
    settings=("model", "persona", "profile"),
    failure_signs={
        "session_lost": r"no rollout found",
        "context_full": r"context_?(length|window)_?exceeded|context window",
        "rate_limited": r"429 Too Many Requests|(usage|rate) ?limit|quota exceeded|serverOverloaded",
        "logged_out": r"Unauthorized|Not logged in|sign in again|Missing environment var|SpendLimit"
        + _ACCOUNT_CLOSED,
    },
    folder_variable="CODEX_HOME",
    session_variables=("CODEX_SESSION_ID", "CODEX_THREAD_ID"),
    marker_variable="CODEX_SANDBOX",
    session_in_mcp_calls=True,
    shares_process=True,
    hooks=Hooks(
        {**_SESSION_HOOKS, **_TURN_HOOKS, "Interrupt": "idle"},
        trace=Trace({"payload": {"type": "task_complete"}}, error=("payload", "error", "message")),
        wake=Wake(
            r" (exec|e|review)( |$)", ("codex", "queue", "--thread={session}", "--message={prompt}")
        ),
    ),
    plannotator_origin="codex",
)

COPILOT = AgentProgram(
    name="copilot",
    title="Copilot",
    settings=("model", "persona"),
    failure_signs={
        **ACP.failure_signs,
        "context_full": r"prompt budget|token count.* exceeds|context.(length|window)",
    },
    folder_variable="COPILOT_HOME",
    writing_tools=("write",),
    session_variables=("COPILOT_AGENT_SESSION_ID",),
    marker_variable="COPILOT_CLI",
    hooks=Hooks(
        {
            "sessionStart": "opened",
            "userPromptSubmitted": "prompted",
            "notification": None,  # its permissionRequest also fires when nobody is asked
            "postToolUse": "resumed",
            "postToolUseFailure": "resumed",
            "agentStop": "idle",
            "errorOccurred": "failed",
            "sessionEnd": "ended",
        },
        event_by_field={
            "notification_type": "notification",
            "toolName": "postToolUse",
            "stopReason": "agentStop",
            "source": "sessionStart",
            "prompt": "userPromptSubmitted",
            "reason": "sessionEnd",
            "error": "errorOccurred",
        },
        wraps_output=False,
        trace=Trace({"type": "abort"}, "{folder}/session-state/{session}/events.jsonl"),
        wake=Wake(_ONE_PROMPT, decision="block"),
    ),
    plannotator_origin="copilot-cli",
)

GEMINI = AgentProgram(
    name="gemini",
    title="Gemini",
    settings=("model", "persona"),
    failure_signs={
        "context_full": r"input token count.* exceeds",
        "rate_limited": r"^HTTP 429|RESOURCE_EXHAUSTED|exhausted your .*(quota|capacity)",
        "logged_out": r"^HTTP 401|API_KEY_INVALID|API key not valid|UNAUTHENTICATED"
        + _ACCOUNT_CLOSED,
    },
    folder_variable="GEMINI_CLI_HOME",
    folder_variable_is_home=True,
    writing_tools=("write_file", "replace"),
    marker_variable="GEMINI_CLI",
    hooks=Hooks(
        {
            **_SESSION_HOOKS,
            "BeforeAgent": "prompted",
            "Notification": None,
            "AfterTool": "resumed",
            "AfterAgent": "idle",
        },
        prompts=("ToolPermission",),
        answer="prompt_response",
        trace=Trace({"type": "info", "content": "Request cancelled."}),
        wake=Wake(_ONE_PROMPT, decision="deny"),
    ),
    plannotator_origin="gemini-cli",
)

HERMES = AgentProgram(
    name="hermes",
    title="Hermes",
    settings=("model", "persona", "profile"),
    failure_signs={
        "session_lost": r"(?m)^Session not found",
        "context_full": r"\(context_full\)$",
        "rate_limited": r"\bHTTP 429\b|rate.limit|usage limit",
        "logged_out": r"\bHTTP 40[12]\b|isn't configured|credentials found|empty API key|authenticate"
        + _ACCOUNT_CLOSED,
    },
    folder_variable="HERMES_HOME",
    profiles_folder="profiles",
    media_folders=(
        *("cache/images", "cache/audio", "cache/videos", "cache/screenshots"),
        *("image_cache", "audio_cache", "video_cache", "browser_screenshots"),  # in older homes
    ),
    reports_cost=False,  # it prices only the models that it knows
    session_variables=("HERMES_SESSION_ID",),
    shares_process=True,
    has_plugin=True,
    gateway=Gateway(
        ("HERMES_SESSION_PLATFORM", "HERMES_SESSION_CHAT_ID", "HERMES_SESSION_KEY"),
        lambda platform, chat, key: (
            chat.isdecimal() if platform == "telegram" else key.split(":")[3:4] == ["dm"]
        ),
    ),
)

# When one program runs inside another and the process tree does not show which is the inner one,
# the first here wins. Codex is first because its sandbox hides the process tree.
PROGRAMS = {one.name: one for one in (CODEX, CLAUDE, COPILOT, GEMINI, HERMES, ACP)}
HOOKS = {name: one.hooks for name, one in sorted(PROGRAMS.items()) if one.hooks}
GATEWAYS = {name: one.gateway for name, one in PROGRAMS.items() if one.gateway}
