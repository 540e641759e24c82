"""Procrastinate's side. Imported only under its Python."""

import asyncio
import time

import procrastinate
import psycopg

from benchmarks.harness import background, calling, check, wait_until

CONCURRENCY = 10  # jobs at once in its one worker process

app = procrastinate.App(connector=procrastinate.PsycopgConnector())


@app.task(name="upper")
async def upper(text):
    return text.upper()


def work(url):
    async def run():
        with app.replace_connector(procrastinate.PsycopgConnector(conninfo=url, max_size=10)):
            async with app.open_async():
                print("ready", flush=True)
                await app.run_worker_async(concurrency=CONCURRENCY)

    asyncio.run(run())


def answer_rate(url, texts):
    """Jobs a second, from one batch of them until the last has succeeded. It stores no answers."""
    with (
        app.replace_connector(procrastinate.SyncPsycopgConnector(conninfo=url)),
        app.open(),
        psycopg.connect(url, autocommit=True) as watcher,
    ):

        def succeeded(ids):
            query = "SELECT count(*) FROM procrastinate_jobs WHERE id = ANY(%s) AND status = 'succeeded'"
            return watcher.execute(query, [ids]).fetchone() == (len(ids),)

        app.schema_manager.apply_schema()
        with background(calling(work, url), ready="ready"):
            warm = upper.defer(text="warm")
            wait_until(lambda: succeeded([warm]))
            started = time.perf_counter()
            ids = upper.batch_defer(*({"text": text} for text in texts))
            for end in range(len(ids) % 1000, len(ids) + 1, 1000):  # patience for each thousand
                wait_until(lambda end=end: succeeded(ids[:end][-16:]), every=0.05)
            seconds = time.perf_counter() - started
            check(wait_until(lambda: succeeded(ids)), "procrastinate's jobs did not all succeed")
    return len(texts) / seconds
