//! The first finding names the fault that is planted in a task, and each task is a group.

use super::cases::{HOOK, WATCH};
use super::faults::Fault::{Healthy, HotHelper, SlowRoute, SlowTail};
use super::service::Service;

#[test]
fn faults_are_named_in_a_celery_worker() {
    Service::task_queue("celery").check_faults(&[(Healthy, WATCH), (SlowTail, HOOK), (HotHelper, WATCH)]);
}

#[test]
fn faults_are_named_in_an_rq_worker_that_forks_for_each_job() {
    Service::task_queue("rq").check_faults(&[(SlowRoute, HOOK)]);
}

#[test]
fn faults_are_named_in_a_dramatiq_worker() {
    Service::task_queue("dramatiq").check_faults(&[(SlowTail, HOOK)]);
}
