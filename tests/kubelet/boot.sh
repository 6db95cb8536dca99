#!/bin/sh
# Usage: boot.sh NAME, in new namespaces, from a folder with the kubelet and its files.
set -eu

for folder in /var/lib /var/log /run; do
    mount -t tmpfs tmpfs "$folder"
done

# The kubelet takes its systemUUID from DMI, and where that is hidden, from the machine ID.
for dmi in /sys/class/dmi /sys/devices/virtual/dmi; do
    [ ! -d "$dmi" ] || mount -t tmpfs tmpfs "$dmi"
done
mount -t tmpfs tmpfs /etc
cp uuid /etc/machine-id
echo root:x:0:0::/:/bin/sh >/etc/passwd
touch /etc/hosts /etc/resolv.conf

exec ./kubelet --config=config.yaml --kubeconfig=kubeconfig --cloud-provider=external \
    --hostname-override="$1" --container-runtime-endpoint="unix://$PWD/cri.sock"
