#!/bin/bash
# The first process of a one-node cluster. cluster.py starts it in new namespaces; it ends when any part does.
set -euo pipefail
state=$1 tools=$2 address=10.88.0.1
[ $$ = 1 ] || { echo "This must be the first process of new namespaces." >&2; exit 1; }
export PATH=$tools/bin:$tools/debian/usr/bin:$tools/debian/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=$state/tmp

# Containment: only the state folder, this network and the cgroups below our own can be changed.
mount --bind "$state" "$state"
cd "$state"
mkdir -p tmp sysctls cni private/{run,var/lib,var/log,opt}
hierarchies=$(awk '$3 ~ /^cgroup/ { print $2, $3, $4 }' /proc/mounts)
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r folder kind options; do
    mkdir -p "$folder"
    [ "$kind" = cgroup ] || options=rw  # cgroup2's options belong to the whole host
    mount -t "$kind" -o "$options" "$kind" "$folder"
done <<<"$hierarchies"
for folder in run var/lib var/log opt; do mount --bind "private/$folder" "/$folder"; done
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for name in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    cat "/proc/sys/$name" >"sysctls/${name##*/}"  # The kubelet sets these for the whole host, so it gets stand-ins.
    mount --bind "sysctls/${name##*/}" "/proc/sys/$name"
done
mount -o remount,bind,ro /
mount -o remount,bind,ro /dev

hostname node
ip link set lo up
ip link add cni0 type bridge
ip address add $address/16 dev cni0
ip address add 10.96.0.1/32 dev cni0  # The Service `kubernetes`, since there is no kube-proxy.
ip link set cni0 up

# One certificate is the authority and everyone's identity.
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out certificate.pem \
    -subj /O=system:masters/CN=admin -addext "subjectAltName=IP:$address,IP:10.96.0.1" 2>/dev/null
cat >admin.yaml <<END
{ apiVersion: v1, kind: Config, current-context: test,
  clusters: [{ name: test, cluster: { server: "https://$address", certificate-authority: $state/certificate.pem } }],
  users: [{ name: test, user: { client-certificate: $state/certificate.pem, client-key: $state/key.pem } }],
  contexts: [{ name: test, context: { cluster: test, user: test, namespace: innkeep-sessions } }] }
END
cat >cni/bridge.conflist <<END
{ "cniVersion": "1.0.0", "name": "pods", "plugins": [{ "type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": false,
  "ipam": { "type": "host-local", "subnet": "10.88.0.0/16", "routes": [{ "dst": "0.0.0.0/0" }] } }] }
END
cat >containerd.toml <<END
version = 2
grpc.address = "$state/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "innkeep.test/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$tools/debian/usr/lib/cni", conf_dir = "$state/cni" }
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.second.runtime_type = "io.containerd.runc.v2"
END
cat >kubelet.yaml <<END
---
{ apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: cgroupfs, failCgroupV1: false,
  failSwapOn: false, oomScoreAdj: 0, resolvConf: "", makeIPTablesUtilChains: false, volumePluginDir: /opt/volumes,
  containerRuntimeEndpoint: "unix://$state/containerd.sock", evictionHard: { "nodefs.available": "0%" },
  imageGCHighThresholdPercent: 100, authentication: { x509: { clientCAFile: $state/certificate.pem } } }
END
echo "{ version: 0.1, storage: { filesystem: { rootdirectory: /opt/registry } }, http: { addr: '127.0.0.1:5000' } }" >registry.yaml

run() { "$@" >"$1.log" 2>&1 & }
run containerd --config containerd.toml
run docker-registry serve registry.yaml
run etcd --data-dir etcd
run kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $address \
    --service-cluster-ip-range 10.96.0.0/24 --authorization-mode Node,RBAC --client-ca-file certificate.pem \
    --tls-cert-file certificate.pem --tls-private-key-file key.pem --service-account-issuer https://innkeep.test \
    --service-account-key-file key.pem --service-account-signing-key-file key.pem \
    --kubelet-client-certificate certificate.pem --kubelet-client-key key.pem --kubelet-preferred-address-types InternalIP
until kubectl --kubeconfig admin.yaml --cache-dir tmp get --raw /readyz >/dev/null 2>&1; do
    kill -0 $! || { tail kube-apiserver.log >&2; exit 1; }
    sleep 1
done
run kube-controller-manager --kubeconfig admin.yaml --leader-elect=false --secure-port 0 --root-ca-file certificate.pem \
    --service-account-private-key-file key.pem --flex-volume-plugin-dir /opt/volumes --kube-api-qps 200
run kube-scheduler --kubeconfig admin.yaml --leader-elect=false --secure-port 0
run kubelet --kubeconfig admin.yaml --config kubelet.yaml --node-ip $address
echo started
wait -n || tail -n 3 ./*.log >&2
