"""The tasks in Celery, with a broker that keeps its messages in files."""

import logging
import os

import celery

from planted import tasks

logging.disable()


class PassThrough(celery.Task):
    def __call__(self, *arguments):
        return super().__call__(*arguments)


folder = os.path.join(os.environ["HOME"], "broker")
os.makedirs(folder, exist_ok=True)
app = celery.Celery("planted", broker="filesystem://", task_cls=PassThrough)
app.conf.broker_transport_options = {
    "data_folder_in": folder,
    "data_folder_out": folder,
    "control_folder": os.path.join(os.environ["HOME"], "control"),
    "polling_interval": 0.02,
}
app.conf.worker_enable_remote_control = False
# With this broker, a worker that has reached its limit of messages pauses for two seconds.
app.conf.worker_prefetch_multiplier = 1000
for task in tasks.ALL:
    app.task(task)
