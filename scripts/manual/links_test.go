//go:build linux

package manual

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestLinks_Resolve(t *testing.T) {
	t.Parallel()
	pages := readAllPages(t)
	anchorsByPath := map[string][]string{}
	for _, page := range pages {
		anchorsByPath[page.path] = page.anchors
	}

	for _, page := range pages {
		for _, link := range page.links {
			target, err := url.Parse(link)
			assert.NoError(t, err)
			if target.IsAbs() {
				continue
			}
			targetPath := page.path
			if target.Path != "" {
				targetPath = filepath.Join(filepath.Dir(page.path), target.Path)
			}

			if _, err := os.Stat(filepath.Join(moduleRoot, targetPath)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page.path, link)
				continue
			}
			anchors := anchorsByPath[targetPath]
			if target.Fragment != "" && filepath.Ext(targetPath) == ".md" && !slices.Contains(anchors, target.Fragment) {
				t.Errorf("%s links to %s, but the anchors of that page are %v", page.path, link, anchors)
			}
		}
	}
}

func TestReadme_LinksToEveryPage(t *testing.T) {
	t.Parallel()
	links := readPage(t, "README.md").links
	for _, page := range readAllPages(t) {
		if filepath.Dir(page.path) == "docs" && !slices.Contains(links, page.path) {
			t.Errorf("the README does not link to %s", page.path)
		}
	}
}
