//go:build linux

package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
	"mvdan.cc/sh/v3/syntax"

	"github.com/holdfast/holdfast/internal/assert"
)

var (
	configKeyPattern = regexp.MustCompile(`(?m)^(components|agents|pipelines):`)
	// nonAnchorPattern matches the characters that GitHub removes from a heading to make its anchor.
	nonAnchorPattern = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// markdownPage holds the parts of a Markdown file that the tests check, each in document order.
type markdownPage struct {
	// path is relative to moduleRoot.
	path       string
	codeBlocks []codeBlock
	codeSpans  []string
	links      []string
	anchors    []string
}

// codeBlock is a fenced code block.
type codeBlock struct {
	language string
	text     string
	// anchor is that of the last heading before the block.
	anchor string
}

func (b codeBlock) isConfig() bool {
	return b.language == "yaml" && configKeyPattern.MatchString(b.text)
}
func (b codeBlock) isShell() bool { return b.language == "sh" || b.language == "bash" }

// readAllPages reads every Markdown file in the repository.
// It opens every source directory, which also makes a change to the binaries' sources invalidate the test cache.
func readAllPages(t *testing.T) (pages []markdownPage) {
	t.Helper()
	assert.NoError(t, fs.WalkDir(os.DirFS(moduleRoot), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && isExcludedDirectory(path):
			return fs.SkipDir
		case filepath.Ext(path) == ".md":
			pages = append(pages, readPage(t, path))
		}
		return nil
	}))
	return pages
}

func isExcludedDirectory(path string) bool {
	name := filepath.Base(path)
	return path != "." && (strings.HasPrefix(name, ".") || name == "testdata" || name == "node_modules" || path == "dist")
}

func readPage(t *testing.T, path string) markdownPage {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(moduleRoot, path))
	assert.NoError(t, err)
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))

	page := markdownPage{path: path}
	var anchor string
	assert.NoError(t, ast.Walk(document, func(node ast.Node, isEntering bool) (ast.WalkStatus, error) {
		if !isEntering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			heading := strings.ToLower(extractText(node, source))
			anchor = strings.ReplaceAll(nonAnchorPattern.ReplaceAllString(heading, ""), " ", "-")
			page.anchors = append(page.anchors, anchor)
		case *ast.FencedCodeBlock:
			block := codeBlock{language: string(node.Language(source)), text: string(node.Lines().Value(source)), anchor: anchor}
			page.codeBlocks = append(page.codeBlocks, block)
		case *ast.CodeSpan:
			page.codeSpans = append(page.codeSpans, extractText(node, source))
		case *ast.Link:
			page.links = append(page.links, string(node.Destination))
		case *ast.Image:
			page.links = append(page.links, string(node.Destination))
		}
		return ast.WalkContinue, nil
	}))
	return page
}

// extractText returns the text of node and its descendants, without formatting.
func extractText(node ast.Node, source []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var builder strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		builder.WriteString(extractText(child, source))
	}
	return builder.String()
}

// parseShell parses script. A syntax error is reported at location.
func parseShell(t *testing.T, location, script string) *syntax.File {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), location)
	assert.NoError(t, err)
	return file
}

// getSourceText returns the part of script that node was parsed from.
func getSourceText(script string, node syntax.Node) string {
	return script[node.Pos().Offset():node.End().Offset()]
}
