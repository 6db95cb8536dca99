//! The addresses of Services, and every name that the API server goes by.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use serde::Deserialize;

use super::api::Api;
use super::error::ApiError;
use super::slim::Slim;
use super::x509;
use crate::model::{AltNames, ClusterNames, Problem};

/// What is read of a Service's spec, or of a ServiceCIDR's.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    cidrs: Vec<String>,
}

impl Spec {
    /// A headless Service has `None` for an address.
    fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let cidrs = self.cidrs.iter().filter_map(|it| it.parse().ok());
        ips(&self.cluster_ips).map(IpNet::from).chain(cidrs)
    }
}

fn ips(texts: &[String]) -> impl Iterator<Item = IpAddr> {
    let ips = texts.iter().filter_map(|text| text.parse::<IpAddr>().ok());
    ips.map(|ip| ip.to_canonical())
}

impl Api {
    pub async fn cluster_names(&self) -> Result<ClusterNames, ApiError> {
        let services = self.namespaced::<Slim<Service, Spec>>("default");
        let slices = self.namespaced::<EndpointSlice>("default");
        let (ranges, own_service, slice) = tokio::join!(
            self.service_ranges(),
            services.call("get", services.get("kubernetes")),
            slices.call("get", slices.get_opt("kubernetes")),
        );
        let mut services = ranges?;
        services.extend(own_service?.spec.ranges());
        let mut api_server = self.names_shown()?;
        for endpoint in slice?.into_iter().flat_map(|it| it.endpoints) {
            api_server.ips.extend(ips(&endpoint.addresses));
        }
        api_server.add_host_of(&self.server);
        Ok(ClusterNames {
            services,
            api_server,
        })
    }

    /// ServiceCIDRs are served from Kubernetes 1.33 on.
    async fn service_ranges(&self) -> Result<Vec<IpNet>, ApiError> {
        let mut ranges = Vec::new();
        let keep = |it: Slim<ServiceCIDR, Spec>| ranges.extend(it.spec.ranges());
        match self
            .all::<Slim<ServiceCIDR, Spec>>()
            .list_each("", keep)
            .await
        {
            Ok(()) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error),
        }
        if ranges.is_empty() {
            let keep = |it: Slim<Service, Spec>| ranges.extend(it.spec.ranges());
            self.all::<Slim<Service, Spec>>()
                .list_each("", keep)
                .await?;
        }
        Ok(ranges)
    }

    fn names_shown(&self) -> Result<AltNames, ApiError> {
        let Some(certificate) = self.server_certificate() else {
            return Ok(AltNames::default());
        };
        x509::certificate_names(&certificate).ok_or_else(|| {
            let what = "the names in the API server's certificate cannot be read";
            ApiError::Failing(Problem::without_fix(what))
        })
    }
}
