//! The types that describe a stack.

use perfx_common::telemetry::stack::StackFrame;
use perfx_results::model::breakdown::Place;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveFrame {
    /// The frame's address in the target.
    pub address: u64,
    pub frame: StackFrame,
    /// The line of a template that the frame renders. Its function is `<template>`.
    pub template: Option<Place>,
}

#[derive(Clone, Debug)]
pub struct LiveThread {
    /// The thread's id in the target's pid namespace.
    pub id: Option<u32>,
    /// The frames, innermost first. There are none if the thread runs no Python.
    pub frames: Vec<LiveFrame>,
}
