# Keep the JSON comments. kustomize has no schema for this kind, and reads them
# as one: without them it would replace each list instead of merging into it.
# Its openapi field would do the same, but at the cost of every built-in schema.
# The hub's chart has the same sidecar, in templates/_roots.tpl.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: any
spec:
  runnerPodTemplate:
    spec:
      env: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        # The wrapper comes first, then the stock runner's own PATH.
        - name: PATH
          value: /run/tokenbroker/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
        # Should the wrapper be bypassed, the provider still does not act as the runner.
        - name: KUBE_CONFIG_PATH
          value: /run/tokenbroker/kubeconfig
      volumeMounts: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          mountPath: /run/tokenbroker
          readOnly: true
      volumes: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          emptyDir:
            medium: Memory
            sizeLimit: 32Mi
        # The resource supplies secretName, or a source of another kind.
        - name: tokenbroker-secret
          secret:
            # A missing Secret then fails the plan, with the cause, and does not
            # leave the pod waiting.
            optional: true
            # The template has no fsGroup, so the file belongs to root.
            defaultMode: 0444
      initContainers: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          image: tokenbroker
          # A sidecar that exits would keep the runner from starting, and the
          # controller would wait with no reason shown. This one fails the plan.
          args: [serve, --stay-up]
          restartPolicy: Always
          env: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
            # The memory limit, less the installed binary and the kernel's share.
            - name: GOMEMLIMIT
              value: 60MiB
            - name: TOKENBROKER_DIR
              value: /run/tokenbroker
            - name: TOKENBROKER_INSTALL
              value: "true"
            - name: TOKENBROKER_SUBJECT_TOKEN_FILE
              value: /var/run/secrets/tokenbroker/token
          volumeMounts: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
            - name: tokenbroker
              mountPath: /run/tokenbroker
            - name: tokenbroker-secret
              mountPath: /var/run/secrets/tokenbroker
              readOnly: true
          # The kubelet starts the runner only after this hook, so the wrapper is
          # in place by then. A startup probe would do the same, a second later.
          lifecycle:
            postStart:
              exec:
                command: [/tokenbroker, ready, --wait, 1m]
          terminationMessagePolicy: FallbackToLogsOnError
          # docs/performance.md derives these, and the volume's size.
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 96Mi
          # The socket and the files are open to their owner alone. The image has the
          # stock runner's uid, and a resource whose runner has another adds runAsUser.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
