package proxy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

const (
	lfsMarker = "/info/lfs/"
	// git-lfs asks about 100 objects at a time, which takes some 60 KiB.
	maxLFSBatch = 4 << 20
)

// A jsonObject keeps the members that the proxy does not know.
type jsonObject map[string]json.RawMessage

func isLFSBatch(reply *http.Response) bool {
	return reply.StatusCode == http.StatusOK && reply.Request.Method == http.MethodPost &&
		strings.HasSuffix(reply.Request.URL.Path, "/objects/batch") && hasType(reply.Header, "git-lfs")
}

// localizeLFS rewrites a reply of Git LFS's batch API, which tells the client
// where each object is and which headers to send there.
func (c *call) localizeLFS(reply *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxLFSBatch+1))
	if err != nil {
		return err
	}
	if len(body) > maxLFSBatch {
		return fault.New(badGateway, "the LFS batch reply is larger than the limit of 4 MiB",
			"lower lfs.transfer.batchSize")
	}
	var batch jsonObject
	var objects []jsonObject
	if json.Unmarshal(body, &batch) == nil && json.Unmarshal(batch["objects"], &objects) == nil {
		for _, object := range objects {
			var actions map[string]jsonObject
			if json.Unmarshal(object["actions"], &actions) != nil {
				continue
			}
			for _, action := range actions {
				c.localizeAction(action, reply.Request)
			}
			object["actions"], _ = json.Marshal(actions)
		}
		batch["objects"], _ = json.Marshal(objects)
		body, _ = json.Marshal(batch)
	}
	replaceBody(reply, bytes.NewReader(body))
	return nil
}

// localizeAction sends a transfer through the proxy if it needs the credential.
// One with a ticket of its own, such as a signed URL of a bucket, stays as it is.
func (c *call) localizeAction(action jsonObject, sent *http.Request) {
	var href string
	var header map[string]string
	if json.Unmarshal(action["href"], &href) != nil {
		return
	}
	_ = json.Unmarshal(action["header"], &header)
	switch header["Authorization"] {
	case sent.Header.Get("Authorization"):
		// The service may know itself by another name than the target's url.
		repository, _, named := strings.Cut(sent.URL.EscapedPath(), lfsMarker)
		if _, object, found := strings.Cut(href, lfsMarker); named && found {
			href = repository + lfsMarker + object
		}
	case "":
	default:
		return
	}
	if href = c.localize(href, sent.URL); !strings.HasPrefix(href, c.caller.URL+"/") {
		return
	}
	if header == nil {
		header = map[string]string{}
	}
	header["Authorization"] = c.request.Header.Get("Authorization")
	action["href"], _ = json.Marshal(href)
	action["header"], _ = json.Marshal(header)
}
