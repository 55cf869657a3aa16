# A controller with narrowed rights can start runners only in a namespace with this Role.
# It covers the runner's pod and its certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tofu-controller-runners
rules:
  - apiGroups: [""]
    resources: [pods, secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tofu-controller-runners
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tofu-controller-runners
subjects:
  - kind: ServiceAccount
    name: tofu-controller
    namespace: flux-system
---
# With usePodSubdomainResolution, as on GKE Autopilot, the controller finds a runner through this Service.
apiVersion: v1
kind: Service
metadata:
  name: tf-runner
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 30000}
  selector:
    app.kubernetes.io/created-by: tofu-controller
    app.kubernetes.io/name: tf-runner
