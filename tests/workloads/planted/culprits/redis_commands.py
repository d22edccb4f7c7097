"""Redis commands in a loop, and the same commands in a pipeline."""

import os

import redis

from planted.culprits import served

KEYS = [f"price:{item}" for item in range(300)]

cache = redis.Redis("127.0.0.1", int(os.environ["REDIS_PORT"]))


@served
def get_each_key(number):
    for key in KEYS:
        cache.get(key)  # planted: get_each_key


@served
def get_in_a_pipeline(number):
    with cache.pipeline(transaction=False) as pipeline:
        for key in KEYS:
            pipeline.get(key)
        pipeline.execute()


@served
def get_some_keys(number):
    for key in KEYS[:number]:
        cache.get(key)


@served
def get_one_batch(number):
    cache.mget(KEYS)
