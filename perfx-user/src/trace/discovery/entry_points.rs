//! Chooses the entry points through which work reaches the sampled processes.

use std::cmp::Reverse;
use std::collections::HashMap;

use perfx_results::model::breakdown::Place;

use super::samples::{ProcessSamples, Stack};
use crate::cpython::frameworks::{EntryPoint, HOSTS, Host, Sign};
use crate::trace::pipeline::symbolize::Origin;

/// A few samples of a server's entry point may all miss the framework below it. Once this many have shown
/// the user's code there with no framework, a framework that is loaded is taken to be unused.
const SAMPLES_WITHOUT_FRAMEWORK: usize = 10;

/// Why a row was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Its function was on a stack in this many samples.
    Seen(usize),
    /// Its function is loaded in a process that this host runs.
    Hosted(&'static Host),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChosenRow {
    pub row: &'static EntryPoint,
    pub evidence: Evidence,
}

impl ChosenRow {
    fn samples(&self) -> usize {
        if let Evidence::Seen(samples) = self.evidence { samples } else { 0 }
    }
}

/// Returns the rows that apply, the most important first. Each process is judged by itself, so that a busy
/// web server does not hide the idle task worker beside it.
pub fn choose(processes: &[ProcessSamples]) -> Vec<ChosenRow> {
    let mut chosen: Vec<ChosenRow> = Vec::new();
    for new in processes.iter().flat_map(choose_in) {
        match chosen.iter_mut().find(|known| known.row == new.row) {
            None => chosen.push(new),
            Some(known) if new.samples() > 0 => {
                known.evidence = Evidence::Seen(known.samples() + new.samples());
            }
            Some(_) => {}
        }
    }
    // A server's row would count the requests of a framework's row a second time.
    let frameworks: Vec<ChosenRow> = chosen.iter().copied().filter(|one| !one.row.is_server).collect();
    let replaces = |framework: &ChosenRow, server: &ChosenRow| {
        framework.row.protocol == server.row.protocol
            && (framework.samples() > 0 || server.samples() < SAMPLES_WITHOUT_FRAMEWORK)
    };
    chosen.retain(|one| !(one.row.is_server && frameworks.iter().any(|framework| replaces(framework, one))));
    chosen.sort_by_key(|one| Reverse(one.samples()));
    chosen
}

fn choose_in(process: &ProcessSamples) -> Vec<ChosenRow> {
    let sightings = sightings(process);
    let seen = |is_wanted: fn(&Sighting) -> bool| -> Vec<ChosenRow> {
        let wanted = sightings.iter().filter(|sighting| is_wanted(sighting));
        wanted.map(|one| ChosenRow { row: one.row, evidence: Evidence::Seen(one.samples) }).collect()
    };
    let hosts: Vec<&'static Host> = HOSTS.iter().filter(|host| is_running(host, process)).collect();
    let hosted = |of_servers: bool| -> Vec<ChosenRow> {
        let rows = process.entry_points.iter().filter(|row| row.is_server == of_servers);
        let mut pairs: Vec<(&'static EntryPoint, &'static Host)> =
            rows.filter_map(|&row| Some((row, *hosts.iter().find(|host| serves(host, row))?))).collect();
        // A framework that is its own server is surely in use, unlike one that is only loaded beside it.
        pairs.sort_by_key(|(row, host)| row.name != host.name);
        pairs.into_iter().map(|(row, host)| ChosenRow { row, evidence: Evidence::Hosted(host) }).collect()
    };
    let by_priority = [
        seen(|sighting| !sighting.row.is_server),
        seen(|sighting| sighting.samples_in_user_code >= SAMPLES_WITHOUT_FRAMEWORK),
        hosted(false),
        seen(|_| true),
        hosted(true),
    ];
    by_priority.into_iter().find(|rows| !rows.is_empty()).unwrap_or_default()
}

/// How often one row's function was on a stack.
struct Sighting {
    row: &'static EntryPoint,
    samples: usize,
    /// In how many of those samples it had called the user's code.
    samples_in_user_code: usize,
}

fn sightings(process: &ProcessSamples) -> Vec<Sighting> {
    let mut sightings: Vec<Sighting> = process
        .entry_points
        .iter()
        .map(|&row| Sighting { row, samples: 0, samples_in_user_code: 0 })
        .collect();
    let mut rows: HashMap<&Place, Option<&EntryPoint>> = HashMap::new();
    for stack in process.stacks() {
        for (depth, frame) in stack.iter().enumerate() {
            let row = *rows.entry(&frame.function).or_insert_with(|| row_of(&frame.function));
            let Some(row) = row else { continue };
            let Some(sighting) = sightings.iter_mut().find(|sighting| sighting.row == row) else { continue };
            sighting.samples += 1;
            if stack[depth..].iter().any(|inner| inner.origin == Origin::Application) {
                sighting.samples_in_user_code += 1;
            }
        }
    }
    sightings.retain(|sighting| sighting.samples > 0);
    sightings
}

fn row_of(function: &Place) -> Option<&'static EntryPoint> {
    EntryPoint::of_code(&function.file, function.function.rsplit('.').next()?)
}

fn is_running(host: &Host, process: &ProcessSamples) -> bool {
    if host.requires.is_some_and(|module| !process.modules.contains(&module)) {
        return false;
    }
    let has_file = |stack: &Stack, fragments: &[&str]| {
        stack.iter().any(|frame| fragments.iter().any(|fragment| frame.function.file.contains(fragment)))
    };
    match host.sign {
        // A host's frames last, so the ends of the sampling show them as well as every sample would.
        Sign::AnyThread(fragments) => process.threads.iter().any(|thread| {
            let ends = thread.stacks.iter().take(3).chain(thread.stacks.iter().rev().take(3));
            ends.into_iter().any(|stack| has_file(stack, fragments))
        }),
        Sign::MainThread(fragments) => process.main_stacks().any(|stack| has_file(stack, fragments)),
        Sign::NoPythonFrame => process.main_stacks().any(Vec::is_empty),
    }
}

/// Returns whether `host` calls the row's function. A server runs any framework of its protocol. But a row
/// that has a host's name, as that of a task queue or a server does, belongs to that host alone.
fn serves(host: &Host, row: &EntryPoint) -> bool {
    let has_own_host = row.is_server || HOSTS.iter().any(|other| other.name == row.name);
    host.protocol == row.protocol && (!has_own_host || host.name == row.name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpython::frameworks::ENTRY_POINTS;
    use crate::trace::discovery::samples::ThreadSamples;

    const DJANGO: &str = "django.core.handlers.wsgi";
    const GUNICORN: &str = "gunicorn.workers.sync";
    const CELERY: &str = "celery.app.trace";
    const IDLE_GUNICORN: &str = "@gunicorn/arbiter.py:run @gunicorn/workers/sync.py:SyncWorker.wait";
    const IN_GUNICORN: &str = "@gunicorn/workers/sync.py:SyncWorker.handle_request";
    const IDLE_CELERY: &str = "@celery/worker/worker.py:start @billiard/pool.py:workloop";

    /// Makes a process in which the rows of these modules resolve, with these samples of its main thread.
    fn process(modules: &[&'static str], stacks: &[(usize, &str)]) -> ProcessSamples {
        ProcessSamples {
            threads: vec![ThreadSamples::parse(true, 0.0, stacks)],
            entry_points: ENTRY_POINTS.iter().filter(|row| modules.contains(&row.module)).collect(),
            modules: modules.to_vec(),
        }
    }

    fn chosen(processes: &[ProcessSamples]) -> Vec<&'static str> {
        choose(processes).iter().map(|one| one.row.module).collect()
    }

    #[test]
    fn a_framework_that_is_seen_wins_over_its_server_and_over_one_that_is_only_loaded() {
        let in_flask = format!("{IN_GUNICORN} @flask/app.py:Flask.wsgi_app /srv/app.py:view");
        let busy = process(&[DJANGO, "flask.app", GUNICORN], &[(5, IN_GUNICORN), (3, &in_flask)]);
        let rows = choose(&[busy]);
        assert_eq!((rows.len(), rows[0].row.name, rows[0].evidence), (1, "Flask", Evidence::Seen(3)));
    }

    #[test]
    fn a_server_that_is_seen_is_taken_only_once_it_has_plainly_bypassed_the_framework() {
        let in_own_app = format!("{IN_GUNICORN} /srv/app.py:application");
        let with = |samples| process(&[DJANGO, GUNICORN], &[(50, IDLE_GUNICORN), (samples, &in_own_app)]);
        assert_eq!(chosen(&[with(2)]), [DJANGO]);
        assert_eq!(chosen(&[with(40)]), [GUNICORN]);
        assert_eq!(chosen(&[with(0), with(40)]), [GUNICORN, DJANGO]);
    }

    #[test]
    fn an_idle_process_gets_the_rows_of_its_own_host() {
        let asgi = "django.core.handlers.base";
        let aiohttp = "aiohttp.web_protocol";
        let loaded = [DJANGO, asgi, aiohttp, CELERY, "dramatiq.actor", GUNICORN, "wsgiref.handlers"];
        for (stack, expected) in [
            (IDLE_GUNICORN, &[DJANGO][..]),
            (IDLE_CELERY, &[CELERY]),
            ("@gunicorn/arbiter.py:run @uvicorn/workers.py:run %asyncio/runners.py:run", &[asgi]),
            ("/srv/app.py:main @aiohttp/web.py:run_app", &[aiohttp, asgi]),
            ("", &[DJANGO]),
            ("/srv/manage.py:<module> /srv/report.py:build", &[]),
        ] {
            assert_eq!(chosen(&[process(&loaded, &[(50, stack)])]), expected, "{stack}");
        }
    }

    #[test]
    fn a_servers_row_is_taken_only_if_no_process_has_a_framework() {
        let bare = || process(&[GUNICORN, "wsgiref.handlers", "werkzeug.serving"], &[(50, IDLE_GUNICORN)]);
        assert_eq!(chosen(&[bare()]), [GUNICORN]);
        assert_eq!(chosen(&[bare(), process(&[DJANGO, GUNICORN], &[(50, IDLE_GUNICORN)])]), [DJANGO]);
    }

    #[test]
    fn a_shared_event_loop_is_told_apart_by_what_is_imported() {
        let under_gevent = |module| process(&[DJANGO, CELERY, module], &[(50, "@gevent/hub.py:Hub.run")]);
        assert_eq!(chosen(&[under_gevent("gunicorn.workers.base_async")]), [DJANGO]);
        assert_eq!(chosen(&[under_gevent("celery.apps.worker")]), [CELERY]);
        assert_eq!(chosen(&[under_gevent("json")]), [""; 0]);
    }

    #[test]
    fn a_thread_that_serves_metrics_does_not_make_a_script_a_server() {
        let serving = [(50, "%socketserver.py:BaseServer.serve_forever")];
        let loaded = ["wsgiref.handlers", "wsgiref.simple_server"];
        let mut script = process(&loaded, &[(50, "/srv/job.py:main")]);
        script.threads.push(ThreadSamples::parse(false, 0.0, &serving));
        assert_eq!(chosen(&[script]), [""; 0]);
        assert_eq!(chosen(&[process(&loaded, &serving)]), ["wsgiref.handlers"]);
    }

    #[test]
    fn a_busy_service_comes_before_the_idle_one_beside_it() {
        let in_django = format!("{IN_GUNICORN} @django/core/handlers/wsgi.py:WSGIHandler.__call__");
        let loaded = [DJANGO, CELERY, GUNICORN];
        let both = [process(&loaded, &[(50, IDLE_CELERY)]), process(&loaded, &[(50, &in_django)])];
        assert_eq!(chosen(&both), [DJANGO, CELERY]);
    }
}
