"""[board], which has the defaults for every board, and [boards.NAME], which describes one."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from bus.settings.bots import AgentOptions
from bus.settings.fields import (
    AnyCase,
    Command,
    Count,
    Days,
    Globs,
    Name,
    Period,
    Section,
    UserPath,
)

GateMode = Annotated[Literal["manual", "auto"], AnyCase]


class BoardRules(Section):
    auto_advance: bool = True
    """Whether events move cards. When off, they only change a card's state."""
    archive_on_done: bool = True
    """Moving a bb thread's card to Done archives the thread, and moving it out unarchives it."""
    backfill_days: Days = 14
    """bb threads that were active this recently get cards. 0 turns that off."""
    done_visible_days: Days = 7
    """How long a card shows in Done. 0 keeps it there. `bus show` finds it either way."""


class StageSettings(AgentOptions):
    bot: Name | None = None
    """The bot that does this stage. By default, the board's."""
    prompt: str | None = None
    """Replaces the built-in prompt. It may use `$task`, `$title`, `$request`, `$refined` and
    `$scope`."""
    timeout: Period = 1200
    """The longest that one attempt at this stage may take."""
    memory: bool = False
    """Allows the agent's memory across sessions. Copilot's stays off unless the bot's `args` has
    `--enable-memory`, and it has no effect with `acp`."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and "tools" in values and "allowed_tools" not in values:
            values = {"allowed_tools" if key == "tools" else key: values[key] for key in values}
        return super()._known_keys(values)  # type: ignore[operator]


class Stages(Section):
    refine: StageSettings = Field(default_factory=StageSettings)
    """Writes the scope. Splitting a card uses these settings too, except `prompt`. It does not take
    the bot's `verify`."""
    develop: StageSettings = Field(default_factory=StageSettings)
    """Does the work. It may edit any file, unless a rule in its `allowed_tools`, such as
    `Edit(src/**)`, says which."""
    validate_: StageSettings = Field(default_factory=StageSettings, alias="validate")
    """Checks the work against its criteria."""


class Gates(Section):
    backlog_to_refine: GateMode = "manual"
    """Accept: starts the refine stage."""
    scoped_to_approved: GateMode = "manual"
    """Approve: agrees to the scope."""
    approved_to_in_progress: GateMode = "manual"
    """Develop: starts the develop stage."""
    validation_auto_start: GateMode = "manual"
    """Validate: starts the validate stage."""


class BoardSettings(BoardRules):
    path: UserPath | None = None
    """The project's folder."""
    workflow: Annotated[Literal["simple", "staged"], AnyCase] = "simple"
    """On a staged board, each card is refined, developed and validated, with a gate before each
    step."""
    tasks_dir: str | None = None
    """The folder for task files, relative to `path`. A staged board's default is
    `.kanban-pilot/tasks`, and `""` turns them off."""
    bot: Name | None = None
    """Does each stage that names no bot. By default, the first bot that a stage names."""
    worktree: bool = False
    """Gives each task on this board a git worktree of its own. It needs `path`."""
    copy_: Globs = Field(default_factory=list, alias="copy")
    """Untracked files, folders or globs to copy into a new worktree, relative to the project."""
    setup: Command | None = None
    """A command that runs once in a new worktree, before the bot's own `setup`."""
    verify: Command | None = None
    """A command that must pass before a merge. By default, the develop stage's or the bot's."""
    merge: GateMode = "manual"
    """With `"auto"`, finished work is merged without asking a person."""
    stages: Stages = Field(default_factory=Stages)
    """Each stage may set its own bot and options. Its `model`, `persona`, `allowed_tools` (or
    `tools`) and `verify` replace the bot's, and its `denied_tools` add to the bot's."""
    gates: Gates = Field(default_factory=Gates)
    """On a staged board, a `"manual"` gate waits for a person."""
    reset_on_approve: bool = False
    """Approval clears the card's agent session. Otherwise each bot keeps one session for the
    card."""
    proposals: bool = True
    """Whether develop and validate runs may propose cards."""
    max_returns: Count = 3
    """How often work goes back to its bot by itself, after a failed validation or merge, before a
    person is asked."""

    @property
    def tasks_folder(self) -> str | None:
        """The task files' folder, relative to `path`. An empty `tasks_dir` turns them off."""
        if self.tasks_dir is None and self.workflow == "staged" and self.path:
            return ".kanban-pilot/tasks"
        return self.tasks_dir or None

    def stage(self, name: str) -> StageSettings:
        """Return a stage's settings (refine's, for split), with a fallback bot if it has none."""
        stages = self.stages
        chosen = {"develop": stages.develop, "validate": stages.validate_}.get(name, stages.refine)
        bot = chosen.bot or self.bot or stages.refine.bot or stages.develop.bot
        return chosen.model_copy(update={"bot": bot or stages.validate_.bot})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("tasks_dir", "worktree"):
            if getattr(self, key) and not self.path:
                raise ValueError(f"{key} needs the board's path")
        if self.workflow == "simple" and (unused := {"stages", "gates"} & self.model_fields_set):
            raise ValueError(f'{min(unused)} needs workflow = "staged"')
        return self
