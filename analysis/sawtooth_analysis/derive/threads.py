"""Which context window each call belongs to, and its role there.

The spans' structure decides first. What it leaves mixed up, `roles` sorts out from the curve.
"""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN, THREAD, attach
from sawtooth_analysis.derive.roles import settle_roles
from sawtooth_analysis.derive.tree import Tree

_TOOL_FINISH = "(?i)tool|function"


def with_branch(spans: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """`branch` names the run of a sub-agent that a span is in, and is empty at the top level."""
    own_calls = (
        calls.filter(pl.col("role").fill_null("subagent") == "subagent").group_by(row="agent_row").len("own_calls")
    )
    spans = spans.join(own_calls, on="row", how="left", maintain_order="left")
    # Several agent spans may wrap one agent. Only one with a loop of its own makes the next a sub-agent.
    under_loop = Tree(spans["parent"]).above(spans["own_calls"] > 1).is_not_null()
    agents = spans.with_columns(under_loop=under_loop).filter(pl.col("own_calls") > 0)
    peers = ("trace", "agent", "depth")
    overlaps = (pl.col("start_ns") < pl.col("end_ns").cum_max().shift().over(peers)) | (
        pl.col("end_ns") > pl.col("start_ns").shift(-1).over(peers)
    )
    separate = agents.filter(pl.col("under_loop") | overlaps | (pl.col("role") == "subagent"))["row"].implode()

    depth, agent, tool = pl.col("depth"), pl.col("agent_row"), pl.col("tool_row")
    agent_is_nearer = (depth.gather(agent) > depth.gather(tool)).fill_null(False)
    run = pl.when(agent_is_nearer | (tool.is_null() & agent.is_in(separate))).then(agent).otherwise(tool)
    branch = pl.coalesce(
        pl.when(agent_is_nearer).then(pl.lit(None)).otherwise("run " + pl.col("agent_run")),
        run.cast(pl.String).str.zfill(10),  # so that branches sort alike wherever the numbering starts
        pl.when(pl.col("role") == "subagent").then(pl.lit("unnamed")),
        pl.lit(""),
    )
    is_announced = agent_is_nearer | pl.col("agent_run").is_not_null() | pl.col("role").eq_missing("subagent")
    return spans.with_columns(branch=branch, is_announced=is_announced)


def assign_threads(calls: pl.DataFrame, tools: pl.DataFrame) -> pl.DataFrame:
    """Add `thread`, `role`, `step`, and for the calls between steps `after_step`. Put the calls in order."""
    calls = _with_asks_tools(calls, tools).with_columns(
        role=pl.when(pl.col("in_compaction"))
        .then(pl.lit("summariser"))
        .when(pl.col("role") != "subagent")
        .then("role")
        .when(pl.col("is_nested"))
        .then(pl.lit("aside"))
    )
    calls = settle_roles(_with_thread_keys(calls).sort("task_id", "thread_key", "start_ns", "end_ns", "row"))
    calls = _with_failed_summarisers(calls)
    is_step = (pl.col("role") == "step") & ~pl.col("failed")
    return (
        attach(calls, _thread_names(calls), ("task_id", "thread_key"))
        .sort(*THREAD, "start_ns", "end_ns", "row")
        .with_columns(after_step=is_step.cum_sum().over(EACH_THREAD).cast(pl.Int64))
        .with_columns(step=pl.when(is_step).then("after_step"))
    )


def after_steps(marks: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Give each mark the `thread` and `after_step` of the last step to have ended. One before any step is dropped."""
    by = ("task_id", "branch")
    ended = steps.select(*by, "thread", after_step="step", at="end_ns")
    ended = ended.filter(pl.col("task_id").is_in(marks["task_id"].implode())).sort("at", "after_step")
    marks = marks.with_columns(at="start_ns").sort("at")
    # One made by a tool is in a branch with no steps.
    strays = marks.join(ended, on=by, how="anti", maintain_order="left")
    placed = (
        marks.join_asof(ended, on="at", by=by, check_sortedness=False),
        strays.join_asof(ended.filter(IS_MAIN).drop("branch"), on="at", by="task_id", check_sortedness=False),
    )
    return pl.concat(placed).drop_nulls("thread")


def _with_asks_tools(calls: pl.DataFrame, tools: pl.DataFrame) -> pl.DataFrame:
    """Where finish reasons never name a tool call (Gemini's do not), a tool that runs next has to tell."""
    by = ("task_id", "branch")
    askers = calls.filter(pl.col("role").ne_missing("side"), ~pl.col("failed")).select(*by, "start_ns", "row")
    followed = (
        tools.select(*by, "start_ns")
        .sort("start_ns")
        .join_asof(
            askers.sort("start_ns", "row"),
            on="start_ns",
            by=by,
            allow_exact_matches=False,
            check_sortedness=False,
        )
    )
    finish = pl.col("finish_reason")
    finish_tells = finish.is_not_null() & finish.str.contains(_TOOL_FINISH).any().over("task_id", "provider")
    return calls.with_columns(
        asks_tools=pl.any_horizontal(
            finish.str.contains(_TOOL_FINISH),
            pl.col("requested_tools").is_not_null(),
            pl.col("row").is_in(followed["row"].drop_nulls().implode()) & ~finish_tells,
        ).fill_null(False)
    )


def _with_thread_keys(calls: pl.DataFrame) -> pl.DataFrame:
    """`thread_key` tells threads apart as far as the structure does. The main one has the empty text."""
    names = (pl.col(column).fill_null("") for column in ("agent", "node", "conversation_id"))
    is_top = pl.col("branch") == ""
    calls = calls.with_columns(
        thread_key=pl.when(is_top).then(pl.concat_str(pl.lit("top"), *names, separator="|")).otherwise("branch")
    )
    is_open = pl.col("role").is_null()
    threads = (
        calls.group_by("task_id", "thread_key")
        .agg(
            is_top=is_top.first(),
            calls=is_open.sum(),
            loops=(is_open & pl.col("asks_tools")).any(),
            is_announced=pl.col("is_announced").any(),
            duration=pl.col("end_ns").max() - pl.col("start_ns").min(),
        )
        .sort(pl.col("calls") > 0, "is_top", "loops", pl.col("calls") > 1, "duration", "thread_key", descending=True)
        .with_columns(is_main=pl.col("task_id").is_first_distinct())
    )
    # A thread that never uses a tool, beside one that does, is a helper such as a judge or a summariser.
    main_loops = pl.col("loops").first().over("task_id")
    is_helper = ~pl.col("loops") & ((pl.col("calls") <= 1) | (pl.col("is_top") & main_loops))
    threads = threads.select(
        "task_id", "thread_key", "is_main", is_aside=~pl.col("is_main") & ~pl.col("is_announced") & is_helper
    )
    return attach(calls, threads, ("task_id", "thread_key")).with_columns(
        thread_key=pl.when(pl.col("is_main") | pl.col("is_aside")).then(pl.lit("")).otherwise("thread_key"),
        role=pl.coalesce("role", pl.when("is_aside").then(pl.lit("aside"))),
    )


def _with_failed_summarisers(calls: pl.DataFrame) -> pl.DataFrame:
    """A failed step is tried again as a step, unless it was too long. What else precedes a summariser was one."""
    if not calls["failed"].any():
        return calls
    thread, role, model = ("task_id", "thread_key"), pl.col("role"), pl.col("model")
    answered = ~pl.col("failed")
    next_role = pl.when(answered).then(role).backward_fill().over(thread)
    # The same model, in the same thread, wrote summaries and no step.
    only_summarises = (role == "summariser").any().over(*thread, model) & ~(answered & (role == "step")).any().over(
        *thread, model
    )
    has_own_model = only_summarises & model.is_not_null()
    is_attempt = (next_role == "summariser") & ~pl.col("error_kind").is_in(("overflow", "rejected")).fill_null(False)
    was_summariser = ~answered & (role == "step") & (has_own_model | is_attempt)
    return calls.with_columns(role=pl.when(was_summariser).then(pl.lit("summariser")).otherwise(role))


def _thread_names(calls: pl.DataFrame) -> pl.DataFrame:
    """`main`, or the sub-agent's name and a number that counts the task's sub-agent runs."""
    threads = (
        calls.group_by("task_id", "thread_key")
        .agg(pl.col("start_ns", "row").min(), name=pl.coalesce(pl.col("agent").min(), pl.col("node").min()))
        .sort(pl.col("thread_key") != "", "start_ns", "row")
    )
    number = (pl.col("thread_key") != "").cum_sum().over("task_id")
    name = pl.format("{} {}", pl.col("name").fill_null("sub-agent"), number)
    return threads.select(
        "task_id", "thread_key", thread=pl.when(pl.col("thread_key") == "").then(pl.lit("main")).otherwise(name)
    )
