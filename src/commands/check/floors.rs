//! Features that are on, and that the version of Proxmox or Kubernetes is too old for.

use super::report::{Check, Finding};
use crate::config::Config;
use crate::model::Problem;
use crate::model::text::some_of;

/// Whether it is on, what it is called, and the major and minor version that it needs.
type Feature = (bool, &'static str, [u32; 2]);

pub fn proxmox(config: &Config, url: &str, version: &str) -> Vec<Finding> {
    let is_on = config.drain.is_some_and(|drain| drain.on_maintenance);
    let features = [(is_on, "drain.on_maintenance", [8, 3])];
    too_old(
        Check("proxmox.version", url),
        "Proxmox VE",
        version,
        &features,
    )
}

pub fn kubernetes(config: &Config, server: &str, version: &str) -> Vec<Finding> {
    let lifecycle = &config.lifecycle;
    let taints = lifecycle.out_of_service_after.is_some() || lifecycle.out_of_service_when_fenced;
    let features = [
        (config.drain.is_some(), "a drain", [1, 22]),
        (taints, "the out-of-service taint", [1, 26]),
    ];
    too_old(
        Check("kubernetes.version", server),
        "Kubernetes",
        version,
        &features,
    )
}

fn too_old(check: Check, product: &str, version: &str, features: &[Feature]) -> Vec<Finding> {
    let numbers = version.split(|c: char| !c.is_ascii_digit());
    let numbers = Vec::from_iter(numbers.filter_map(|it| it.parse::<u32>().ok()).take(2));
    let lacking = (features.iter()).filter(|(is_on, _, floor)| *is_on && *numbers < floor[..]);
    let warning = |(_, name, [major, minor]): &Feature| {
        let what = format!("{name} cannot work on {product} {version}");
        let (topic, fix) = (
            what.clone(),
            format!("upgrade to {product} {major}.{minor} or later"),
        );
        let at = move |urls: &[&str]| Problem::new(format!("{what}, at {}", some_of(urls)), &fix);
        check.warning(at(&[check.1])).together(topic, at)
    };
    lacking.map(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Draining;

    #[test]
    fn only_a_feature_that_is_on_needs_its_version() {
        let mut config = Config::default();
        assert!(kubernetes(&config, "", "v1.20.0").is_empty());
        config.lifecycle.out_of_service_when_fenced = true;
        config.drain = Some(Draining {
            on_maintenance: true,
            ..Draining::default()
        });
        let versions = [
            "v1.21.14",
            "v1.22.0",
            "v1.25.9+k3s1",
            "v1.26.0-rc.1",
            "v1.100.0",
        ];
        assert_eq!(
            versions.map(|it| kubernetes(&config, "", it).len()),
            [2, 1, 1, 0, 0]
        );
        let versions = ["7.4-18", "8.2.9", "8.3.0", "9.0.3"];
        assert_eq!(
            versions.map(|it| proxmox(&config, "", it).len()),
            [1, 1, 0, 0]
        );
    }
}
