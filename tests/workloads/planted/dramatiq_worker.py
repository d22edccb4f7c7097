"""The tasks in Dramatiq. Its stub broker lives in this process, so jobs arrive on stdin."""

import json
import logging
import sys

import dramatiq
from dramatiq.brokers.stub import StubBroker

from planted import tasks

logging.disable()
broker = StubBroker()
for task in tasks.ALL:
    name = f"{task.__module__}.{task.__name__}"
    dramatiq.actor(task, actor_name=name, broker=broker, max_retries=0)
dramatiq.Worker(broker, worker_threads=1).start()
for line in sys.stdin:
    name, arguments = json.loads(line)
    broker.get_actor(name).send(*arguments)
