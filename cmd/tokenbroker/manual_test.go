package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

var (
	repository = os.DirFS("../..")

	fencedBlock  = regexp.MustCompile("(?s)```.*?```")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInAnchor  = regexp.MustCompile(`[^\w -]`)
	pageMention  = regexp.MustCompile(`\bdocs/[\w-]+\.md(#[\w-]+)?`)
)

func TestTheManualsLinksResolve(t *testing.T) {
	for _, page := range append(testkit.Must(fs.Glob(repository, "docs/*.md")), "README.md", "CHANGELOG.md") {
		for _, found := range markdownLink.FindAllStringSubmatch(prose(page), -1) {
			switch link := found[1]; {
			case strings.HasPrefix(link, "https://"):
			case strings.HasPrefix(link, "#"):
				wantPlace(t, page, page+link)
			default:
				wantPlace(t, page, path.Join(path.Dir(page), link))
			}
		}
	}
}

func TestTheREADMELeadsToEveryPage(t *testing.T) {
	readme := prose("README.md")
	for _, page := range testkit.Must(fs.Glob(repository, "docs/*.md")) {
		if !strings.Contains(readme, "("+page+")") {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

// Messages, comments and manifests name a page by its path from the top of the repository.
func TestPagesThatTheCodeNamesExist(t *testing.T) {
	tops := []string{"Dockerfile", "Makefile", "broker", "cmd", "deploy", "e2e", "exchange", "internal", "providers"}
	for _, top := range tops {
		testkit.Check(t, fs.WalkDir(repository, top, func(file string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := fs.ReadFile(repository, file)
			for _, place := range pageMention.FindAll(content, -1) {
				wantPlace(t, file, string(place))
			}
			return err
		}))
	}
}

// prose is a page without its code blocks, whose comments would look like headings.
func prose(page string) string {
	return fencedBlock.ReplaceAllString(string(testkit.Must(fs.ReadFile(repository, page))), "")
}

// wantPlace checks that a file exists, and that it has the heading that follows a "#", as GitHub spells anchors.
func wantPlace(t *testing.T, from, place string) {
	t.Helper()
	file, anchor, hasAnchor := strings.Cut(place, "#")
	if _, err := fs.Stat(repository, file); err != nil {
		t.Errorf("%s names %s, which does not exist", from, file)
		return
	}
	isAnchor := func(found []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == anchor
	}
	if hasAnchor && !slices.ContainsFunc(heading.FindAllStringSubmatch(prose(file), -1), isAnchor) {
		t.Errorf("%s names %s, and that page has no such heading", from, place)
	}
}
