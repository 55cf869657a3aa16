package proxy

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

const (
	lfsMarker = "/info/lfs/"
	// git-lfs asks about 100 objects at a time, which takes some 60 KiB.
	maxLFSBatch = 4 << 20
)

// An lfsBatch is a reply of Git LFS's batch API, with every member that the protocol defines.
type lfsBatch struct {
	Transfer      string `json:"transfer,omitempty"`
	HashAlgorithm string `json:"hash_algo,omitempty"`
	Objects       []struct {
		ID            string               `json:"oid"`
		Size          json.RawMessage      `json:"size,omitempty"`
		Authenticated bool                 `json:"authenticated,omitempty"`
		Error         json.RawMessage      `json:"error,omitempty"`
		Actions       map[string]lfsAction `json:"actions,omitempty"`
	} `json:"objects"`
}

// An lfsAction tells the client where an object is, and which headers to send there.
type lfsAction struct {
	Href      string            `json:"href"`
	Header    map[string]string `json:"header,omitempty"`
	ExpiresIn json.RawMessage   `json:"expires_in,omitempty"`
	ExpiresAt json.RawMessage   `json:"expires_at,omitempty"`
}

func isLFSBatch(reply *http.Response) bool {
	return reply.StatusCode == http.StatusOK && reply.Request.Method == http.MethodPost &&
		strings.HasSuffix(reply.Request.URL.Path, "/objects/batch") && hasType(reply.Header, "git-lfs")
}

// localizeLFS rewrites an lfsBatch, and leaves any other body as it is.
func (c *call) localizeLFS(reply *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxLFSBatch+1))
	if err != nil {
		return err
	}
	if len(body) > maxLFSBatch {
		return fault.New(badGateway, "the LFS batch reply is larger than the limit of 4 MiB",
			"lower lfs.transfer.batchSize")
	}
	var batch lfsBatch
	if json.Unmarshal(body, &batch) == nil {
		for _, object := range batch.Objects {
			for name, action := range object.Actions {
				object.Actions[name] = c.localizeAction(action, reply.Request)
			}
		}
		body, _ = json.Marshal(batch)
	}
	replaceBody(reply, bytes.NewReader(body))
	return nil
}

// localizeAction sends a transfer through the proxy if it needs the credential.
// One with a ticket of its own, such as a signed URL of a bucket, stays as it is.
func (c *call) localizeAction(action lfsAction, sent *http.Request) lfsAction {
	href := action.Href
	switch action.Header["Authorization"] {
	case sent.Header.Get("Authorization"):
		// The service may know itself by another name than the target's url.
		repository, _, named := strings.Cut(sent.URL.EscapedPath(), lfsMarker)
		if _, object, found := strings.Cut(href, lfsMarker); named && found {
			href = repository + lfsMarker + object
		}
	case "":
	default:
		return action
	}
	if href = c.localize(href, sent.URL); strings.HasPrefix(href, c.caller.URL+"/") {
		header := map[string]string{}
		maps.Copy(header, action.Header)
		header["Authorization"] = c.request.Header.Get("Authorization")
		action.Href, action.Header = href, header
	}
	return action
}
