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
    archive_on_done: bool = True
    backfill_days: Days = 14
    done_visible_days: Days = 7


class StageSettings(AgentOptions):
    bot: Name | None = None
    prompt: str | None = None
    timeout: Period = 1200
    memory: bool = False

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and "tools" in values and "allowed_tools" not in values:
            values = {"allowed_tools" if key == "tools" else key: values[key] for key in values}
        return super()._known_keys(values)  # type: ignore[operator]


class Stages(Section):
    refine: StageSettings = Field(default_factory=StageSettings)
    develop: StageSettings = Field(default_factory=StageSettings)
    validate_: StageSettings = Field(default_factory=StageSettings, alias="validate")


class Gates(Section):
    backlog_to_refine: GateMode = "manual"
    scoped_to_approved: GateMode = "manual"
    approved_to_in_progress: GateMode = "manual"
    validation_auto_start: GateMode = "manual"


class BoardSettings(BoardRules):
    path: UserPath | None = None
    workflow: Annotated[Literal["simple", "staged"], AnyCase] = "simple"
    tasks_dir: str | None = None
    bot: Name | None = None
    worktree: bool = False
    copy_: Globs = Field(default_factory=list, alias="copy")
    setup: Command | None = None
    verify: Command | None = None  # before a merge; by default the bot's
    merge: GateMode = "manual"
    stages: Stages = Field(default_factory=Stages)
    gates: Gates = Field(default_factory=Gates)
    reset_on_approve: bool = False
    proposals: bool = True
    max_returns: Count = 3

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
