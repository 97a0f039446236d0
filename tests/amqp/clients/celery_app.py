"""A Celery app. As a script, it calls its own tasks on a worker, and prints what they gave."""

import json
import os
import time

from celery import Celery, Task

app = Celery("celery_app", broker=os.environ["BROKER_URL"], backend="rpc://")
app.conf.task_default_queue = os.environ["QUEUE"]


@app.task
def add(left: int, right: int) -> int:
    return left + right


@app.task(bind=True)
def flaky(self: Task) -> int:
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


@app.task
def now() -> float:
    return time.time()


@app.task
def fail() -> None:
    raise ValueError("no tea")


if __name__ == "__main__":
    results = {"sum": add.delay(2, 3).get(), "retries": flaky.delay().get()}
    called_at = time.time()
    results["waited"] = now.apply_async(countdown=0.5).get() - called_at >= 0.5
    results["failure"] = repr(fail.delay().get(propagate=False))
    worker = f"{app.conf.task_default_queue}@test"
    results["ping"] = app.control.ping([worker], timeout=60)[0][worker]
    app.control.shutdown([worker])
    print(json.dumps(results))
