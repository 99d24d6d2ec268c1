# Objects whose two encodings are likely to disagree: minimal ones, explicit zeros and empty
# collections, and each type that has a JSON form of its own.
{apiVersion: v1, kind: Namespace, metadata: {name: t, labels: {}, annotations: {empty: ""}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: t}, automountServiceAccountToken: false}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: minimal, namespace: t}, data: {}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: rich, namespace: t, finalizers: [example.com/a, example.com/b]}
data: {empty: "", text: "<é> \u2028 \"日本\"\n"}
binaryData: {none: "", bytes: AP8Q}
immutable: false
---
{apiVersion: v1, kind: Secret, metadata: {name: rich, namespace: t}, data: {none: "", one: AA==}, stringData: {a: b}}
---
{apiVersion: v1, kind: Pod, metadata: {name: minimal, namespace: t}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: v1
kind: Pod
metadata:
  name: rich
  namespace: t
  generateName: rich-
  labels: {app: web}
  ownerReferences:
    - {apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: 3a902931, controller: true, blockOwnerDeletion: false}
spec:
  nodeName: node
  serviceAccountName: default
  terminationGracePeriodSeconds: 0
  hostNetwork: false
  securityContext: {runAsUser: 0, supplementalGroups: [0, 70000]}
  affinity: {nodeAffinity: {}}
  tolerations: [{operator: Exists}, {key: a, effect: NoExecute, tolerationSeconds: -5}]
  containers:
    - name: web
      image: example.com/web:1
      args: ["", --port=80]
      command: []
      ports: [{name: http, containerPort: 80}]
      env:
        - {name: EMPTY, value: ""}
        - {name: KEY, valueFrom: {secretKeyRef: {name: rich, key: a, optional: false}}}
        - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      envFrom: [{configMapRef: {name: rich}}]
      resources: {requests: {cpu: 0.3, memory: 320Mi}, limits: {memory: "1e9"}}
      readinessProbe: {httpGet: {path: /readyz, port: http}}
      livenessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 0}
      startupProbe: {grpc: {port: 81}}
      lifecycle: {preStop: {sleep: {seconds: 0}}}
      volumeMounts: [{name: config, mountPath: /etc/web, readOnly: true}]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  volumes:
    - {name: config, configMap: {name: rich}}
    - {name: scratch, emptyDir: {}}
    - {name: nothing, projected: {sources: []}}
    - name: token
      projected:
        sources:
          - serviceAccountToken: {expirationSeconds: 3607, path: token}
          - configMap: {name: rich, items: [{key: text, path: text, mode: 0}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
status:
  phase: Running
  podIP: 10.64.0.1
  podIPs: [{ip: 10.64.0.1}]
  startTime: "1970-01-01T00:00:00Z"
  conditions: [{type: Ready, status: "True", lastTransitionTime: "1969-12-31T23:00:00.75+01:00"}]
  containerStatuses:
    - name: web
      ready: false
      started: false
      restartCount: 0
      image: example.com/web:1
      imageID: ""
      state: {running: {}}
      lastState: {terminated: {exitCode: -1, finishedAt: "2026-11-14T01:34:43Z"}}
---
{apiVersion: v1, kind: Service, metadata: {name: rich, namespace: t}, spec: {type: NodePort, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: minimal, namespace: t}, subsets: []}
---
{apiVersion: v1, kind: Node, metadata: {name: minimal}}
---
apiVersion: v1
kind: Node
metadata: {name: node}
spec: {taints: [{key: a, effect: NoSchedule}]}
status: {capacity: {cpu: "0"}, images: [{names: [], sizeBytes: 5000000000}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: rich}
spec: {capacity: {storage: 1.5Gi}, accessModes: [ReadWriteOnce], csi: {driver: example.com, volumeHandle: a}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: rich, namespace: t}
spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: minimal, namespace: t}, spec: {limits: []}}
---
{apiVersion: v1, kind: Event, metadata: {name: minimal, namespace: t}, involvedObject: {namespace: t}}
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: rich, namespace: t}
eventTime: "2026-01-02T03:04:05.000120Z"
series: {count: 2, lastObservedTime: "2026-01-02T03:04:06.000000Z"}
regarding: {namespace: t}
reportingController: example.com/test
reportingInstance: a
action: Test
reason: Test
type: Normal
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rich, namespace: t}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}
status: {observedGeneration: 1, collisionCount: 0}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: rich, namespace: t}
spec:
  selector: {matchExpressions: [{key: app, operator: Exists, values: []}]}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: minimal, namespace: t}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: rich, namespace: t}
revision: 0
data: {list: [1, -2.5, null, "<a>"], empty: {}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: rich, namespace: t}
spec:
  schedule: "* * * * *"
  jobTemplate:
    spec:
      podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: In, values: [-1, 3]}}]}
      template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: rich, namespace: t}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rich}}
status: {desiredReplicas: 0, currentMetrics: []}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: rich, namespace: t}
spec: {selector: {}, minAvailable: 0}
status: {disruptedPods: {rich: "2026-01-02T03:04:05Z"}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: rich, namespace: t}, spec: {holderIdentity: ""}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: minimal, namespace: t}, addressType: IPv4, endpoints: [], ports: []}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: rich, namespace: t}
spec: {podSelector: {}, ingress: [{}], egress: [{to: [{namespaceSelector: {}}], ports: [{port: dns}]}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: rich, namespace: t}
spec:
  rules:
    - host: example.com
    - http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: rich, port: {number: 80}}}}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: minimal, namespace: t}, rules: []}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: rich}, value: -2147483648}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: node}, spec: {drivers: [{name: a, nodeID: a, topologyKeys: []}]}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: minimal}, provisioner: example.com/a}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: rich}
spec: {config: [{opaque: {driver: example.com, parameters: {a: [1, {b: null}]}}}]}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: minimal, namespace: t}, spec: {devices: {requests: []}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: rich}
spec:
  validations: [{expression: "true"}]
  matchConstraints:
    resourceRules: [{resourceNames: [a], operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: rich}
webhooks:
  - name: unused.example.com
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: {url: "https://127.0.0.1:1", caBundle: ""}
    rules: []
