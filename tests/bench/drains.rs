//! From the start of `drain` to its end, beside `kubectl drain`, with Pods that end at once.

use std::time::{Duration, Instant};

use support::kubernetes::{Pod, Rights, tool};

use crate::stage::{Contender, Stage, in_parallel, node_name};
use crate::table::{median, ratio, row, table, time};

const SAMPLES: usize = 3;

pub fn measure(contender: &Contender) {
    table(&["Pods to drain", "Controller", "kubectl", "Ratio"]);
    let (stage, _leader) = Stage::in_service(contender, 3, 3, "");
    let (k8s, node) = (&stage.world.k8s, node_name(0));
    let host = stage.guest(0).host;
    let launch = stage.world.launch().rights(Rights::Draining);
    let mut kubectl = std::process::Command::new(tool("kubectl"));
    kubectl.env("KUBECONFIG", k8s.admin_kubeconfig());
    kubectl.args(["drain", &node]);
    let mut commands = [launch.command(&["drain", &host]), kubectl];
    for pods in [6, 100] {
        let [ours, theirs] = commands.each_mut().map(|command| {
            let mut sample = || -> Duration {
                // Without a grace period, the API server needs no kubelet to remove a Pod.
                in_parallel(4, pods, |index| {
                    let pod = Pod::new(&format!("web-{index}"), &node);
                    k8s.run_pod(&pod.spec("terminationGracePeriodSeconds", 0.into()));
                });
                let began = Instant::now();
                let output = command.output().expect("the command to start");
                let took = began.elapsed();
                assert!(
                    output.status.success() && k8s.pods().is_empty(),
                    "{output:?}"
                );
                launch.run(&["undrain", &host]);
                k8s.set_cordon(&node, false);
                took
            };
            median((0..SAMPLES).map(|_| sample()).collect())
        });
        row(&[
            pods.to_string(),
            time(ours),
            time(theirs),
            ratio(ours, theirs),
        ]);
    }
}
