//! Off a Proxmox host, all that can be done is to say how.

use std::process::ExitCode;

use serde_json::json;

use super::access::{self, AGENT_PRIVILEGE, OLD_AGENT_WARNING, PRIVILEGES, USER};
use super::pve::Tool;
use super::site::Site;
use crate::cli::{Output, SetupProxmoxArgs};
use crate::commands::output;

pub fn instruct(site: &Site, args: &SetupProxmoxArgs) -> ExitCode {
    let instance = site.instance;
    let old = site.named_token().map_or_else(|| site.id(1), String::from);
    let (file, ca) = (site.token_file(), site.ca_file());
    let (mut warnings, mut config) = (Vec::new(), None);
    let mut next = Some(super::next(instance));
    let lines = |tools: &[Tool]| tools.iter().map(Tool::to_string).collect::<Vec<_>>();

    let (commands, then) = if args.remove {
        next = None;
        let then = format!("Then, on this machine, delete {}.\n", file.display());
        (lines(&access::usual_revocation(&old)), then)
    } else if args.new_token {
        let new = site.id_after([old.as_str()]);
        let then = format!(
            "Then, on this machine, put the token's value in {},\n\
             set token_id to {new} in {},\n\
             and reload the controller. Last, on that host:\n\n{}\n",
            file.display(),
            instance.config.display(),
            lines(&access::usual_revocation(&old)).join("\n")
        );
        (lines(&[access::add_token(&new), access::grant(&new)]), then)
    } else {
        let mut privileges = PRIVILEGES.to_vec();
        if args.guest_addresses {
            privileges.push(AGENT_PRIVILEGE);
            warnings.push(format!(
                "{OLD_AGENT_WARNING}. To accept that, write it in place of {AGENT_PRIVILEGE}"
            ));
        }
        let mut keys = vec![super::list_key("urls", &["https://pve1.example:8006"])];
        keys.extend(super::token_keys(&old, &file));
        keys.push(super::path_key("ca_file", &ca));
        let then = format!(
            "Then, on this machine, put the token's value in {} (mode 640, group proxmox-ccm),\n\
             copy that host's /etc/pve/pve-root-ca.pem to {},\n\
             and write {}, with your cluster's name and hosts:\n\n{}",
            file.display(),
            ca.display(),
            instance.config.display(),
            config.insert(site.new_config(&keys)),
        );
        let tools = [
            access::add_role(&privileges),
            access::add_user(),
            access::grant(USER),
            access::add_token(&old),
            access::grant(&old),
        ];
        (lines(&tools), then)
    };
    let error = "--apply works only on a Proxmox host, and pvesh is not in the PATH";
    let error = args.apply.then_some(error);

    match args.output {
        Output::Json => output::json(json!({
            "changed": false, "commands": commands, "then": then, "config": config,
            "warnings": warnings, "next": next, "error": error,
        })),
        Output::Text => {
            let warnings = warnings.iter().map(|text| format!("Warning: {text}\n"));
            output::print(&format!(
                "This is not a Proxmox host. Run these on one, as root:\n\n{}\n\n\
                 {then}\n{}Nothing was changed.{}",
                commands.join("\n"),
                warnings.collect::<String>(),
                next.map(|next| format!("\nNext: {next}"))
                    .unwrap_or_default()
            ));
        }
    }
    error.map_or(ExitCode::SUCCESS, |problem| {
        output::complain(problem);
        ExitCode::FAILURE
    })
}
