# A kubelet that runs no real container, opens no port and changes nothing on the machine.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates:
  KubeletInUserNamespace: true
enableServer: false
healthzPort: 0
readOnlyPort: 0
failSwapOn: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
# Turns image garbage collection off, which crashes on a runtime with no statistics.
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 2s
# It renews its Lease four times in this period.
nodeLeaseDurationSeconds: 4
