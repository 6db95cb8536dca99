//! The addresses of Services, and every name that the API server goes by.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde::Deserialize;

use super::api::{Api, Objects};
use super::error::ApiError;
use super::x509;
use crate::model::{AltNames, ClusterNames, Problem};

const SERVICE: (&str, &str) = ("", "Service");
const SERVICE_CIDR: (&str, &str) = ("networking.k8s.io", "ServiceCIDR");
const ENDPOINT_SLICE: (&str, &str) = ("discovery.k8s.io", "EndpointSlice");

/// What is read of a Service, a ServiceCIDR or an EndpointSlice.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Addressed {
    spec: AddressSpec,
    endpoints: Option<Vec<SliceEndpoint>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AddressSpec {
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    cidrs: Vec<String>,
}

#[derive(Deserialize)]
struct SliceEndpoint {
    addresses: Vec<String>,
}

impl Addressed {
    /// A headless Service has `None` for an address.
    fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let cidrs = self.spec.cidrs.iter().filter_map(|it| it.parse().ok());
        ips(&self.spec.cluster_ips).map(IpNet::from).chain(cidrs)
    }
}

fn ips(texts: &[String]) -> impl Iterator<Item = IpAddr> {
    let ips = texts.iter().filter_map(|text| text.parse::<IpAddr>().ok());
    ips.map(|ip| ip.to_canonical())
}

impl Api {
    pub async fn cluster_names(&self) -> Result<ClusterNames, ApiError> {
        let (mut services, own_service, slice) = tokio::try_join!(
            self.service_ranges(),
            self.api_servers_own(SERVICE),
            self.api_servers_own(ENDPOINT_SLICE),
        )?;
        let own_service = own_service.ok_or_else(|| {
            let what = "the Service default/kubernetes does not exist";
            ApiError::Failing(Problem::without_fix(what))
        })?;
        let mut api_server = self.names_shown()?;
        services.extend(own_service.ranges());
        for endpoint in slice.and_then(|it| it.endpoints).unwrap_or_default() {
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
        match self.ranges_of(SERVICE_CIDR).await {
            Ok(ranges) if !ranges.is_empty() => Ok(ranges),
            Ok(_) | Err(ApiError::NotFound) => self.ranges_of(SERVICE).await,
            Err(error) => Err(error),
        }
    }

    async fn ranges_of(&self, kind: (&str, &str)) -> Result<Vec<IpNet>, ApiError> {
        let mut read: Vec<Result<Addressed, _>> = Vec::new();
        let keep = |object| read.push(self.parse(object));
        self.of_kind(kind, None).list_each("", keep).await?;
        let objects: Vec<_> = read.into_iter().collect::<Result<_, _>>()?;
        Ok(objects.iter().flat_map(Addressed::ranges).collect())
    }

    /// The object `default/kubernetes`, if there is one.
    async fn api_servers_own(&self, kind: (&str, &str)) -> Result<Option<Addressed>, ApiError> {
        let objects = self.of_kind(kind, Some("default"));
        match objects.call("get", objects.get("kubernetes")).await {
            Ok(object) => self.parse(object).map(Some),
            Err(ApiError::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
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

    /// One untyped client for all three kinds, as each typed one costs its own code.
    fn of_kind(
        &self,
        (group, kind): (&str, &str),
        namespace: Option<&str>,
    ) -> Objects<DynamicObject> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        self.dynamic(&kind, namespace)
    }

    fn parse(&self, object: DynamicObject) -> Result<Addressed, ApiError> {
        serde_json::from_value(object.data).map_err(|_| ApiError::strange_reply(&self.server))
    }
}
