//! The one Pod that the container runtime can run, in the messages of `runtime.v1`.

use std::sync::{Arc, Mutex};

use super::protobuf::{Message, field, number};

const ID: &[u8] = b"only";
/// In nanoseconds. It only must not be zero.
const SOME_TIME: u64 = 1_700_000_000_000_000_000;
const RUNNING: u64 = 1;
const EXITED: u64 = 2;

/// Its container goes on after it is told to stop, until [`Self::exit`]. Clones share it.
#[derive(Clone, Default)]
pub struct Workload(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sandbox: Option<Message>,
    sandbox_is_stopped: bool,
    container: Option<Message>,
    container_state: u64,
    grace_period: Option<u64>,
}

impl Workload {
    /// The seconds that the kubelet gave the container, once it has told it to stop.
    pub fn grace_period(&self) -> Option<u64> {
        self.0.lock().unwrap().grace_period
    }

    pub fn exit(&self) {
        self.0.lock().unwrap().container_state = EXITED;
    }

    pub(super) fn is_running(&self) -> bool {
        self.0.lock().unwrap().container_state == RUNNING
    }

    pub(super) fn reply(&self, method: &str, request: &Message) -> Option<Vec<u8>> {
        let state = &mut *self.0.lock().unwrap();
        match method {
            "RunPodSandbox" => state.sandbox = Some(request.nested(1)),
            "CreateContainer" => state.container = Some(request.nested(2)),
            "StartContainer" => state.container_state = RUNNING,
            "StopContainer" => _ = state.grace_period.get_or_insert(request.number(2)),
            "StopPodSandbox" => state.sandbox_is_stopped = true,
            "RemoveContainer" => state.container = None,
            "RemovePodSandbox" => state.sandbox = None,
            _ => return state.read(method),
        }
        // Only the first two replies have this field.
        Some(field(1, ID))
    }
}

impl State {
    fn read(&self, method: &str) -> Option<Vec<u8>> {
        let stopped = u64::from(self.sandbox_is_stopped);
        let sandbox = |labels: u64, more: Vec<u8>| {
            let config = self.sandbox.as_ref()?;
            let head = [
                field(1, ID),
                config.copy(1, 2),
                number(3, stopped),
                number(4, SOME_TIME),
            ];
            let tail = [config.copy(6, labels), config.copy(7, labels + 1), more];
            Some([head.concat(), tail.concat()].concat())
        };
        let container = |describe: &dyn Fn(&Message) -> Vec<Vec<u8>>| {
            Some([field(1, ID), describe(self.container.as_ref()?).concat()].concat())
        };
        let item = match method {
            "ImageStatus" => Some([field(1, ID), number(4, 1)].concat()),
            "ListPodSandbox" => sandbox(5, Vec::new()),
            // It is in the host's network, so it needs no address.
            "PodSandboxStatus" => sandbox(7, field(6, &field(1, &field(2, &number(1, 2))))),
            "ListContainers" => container(&|config| {
                vec![
                    field(2, ID),
                    config.copy(1, 3),
                    config.copy(2, 4),
                    number(6, self.container_state),
                    number(7, SOME_TIME),
                    config.copy(9, 8),
                    config.copy(10, 9),
                ]
            }),
            "ContainerStatus" => container(&|config| {
                vec![
                    config.copy(1, 2),
                    number(3, self.container_state),
                    number(4, SOME_TIME),
                    number(5, SOME_TIME),
                    number(6, SOME_TIME),
                    config.copy(2, 8),
                    field(9, ID),
                    config.copy(9, 12),
                    config.copy(10, 13),
                ]
            }),
            _ => return None,
        };
        Some(item.map_or_else(Vec::new, |item| field(1, &item)))
    }
}
