"""The tasks in RQ, whose worker forks for each job. The argument is the port of a Redis server."""

import logging
import sys

import redis
import rq

import planted.tasks  # noqa: F401

logging.disable()
rq.Worker(["default"], connection=redis.Redis("127.0.0.1", int(sys.argv[1]))).work()
