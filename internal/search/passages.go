package search

import (
	"cmp"
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/holdfast/holdfast/job"
)

const (
	// maxPassageBytes allows a few paragraphs, so that several results fit in any prompt.
	maxPassageBytes = 1200
	maxTitleBytes   = 200
)

var (
	frontMatterPattern      = regexp.MustCompile(`(?s)\A---[ \t]*\n(\w[\w-]*:.*?)\n---[ \t]*(?:\n|\z)`)
	frontMatterTitlePattern = regexp.MustCompile(`(?m)^title:[ \t]*["']?(.*?)["']?[ \t]*$`)
	headingPattern          = regexp.MustCompile(`\A(?:#{1,6}[ \t]+(.+?)(?:[ \t]+#+)?|(.+)\n(?:===+|---+))(?:\n|\z)`)
)

// parsedFile is a file that is ready to be indexed.
type parsedFile struct {
	title string
	// metadata is the file's path and front matter, which are searched but belong to no passage.
	metadata string
	passages []string
}

// parseFile splits text into passages. The title comes from the front matter, or else a leading heading, or else name.
func parseFile(name, text string) parsedFile {
	stem := strings.TrimSuffix(name, path.Ext(name))
	parsed := parsedFile{metadata: strings.NewReplacer("_", " ", ".", " ").Replace(stem)}
	text = strings.TrimSpace(text)
	if frontMatter := frontMatterPattern.FindStringSubmatch(text); frontMatter != nil {
		text = text[len(frontMatter[0]):]
		parsed.metadata += "\n" + frontMatter[1]
		if title := frontMatterTitlePattern.FindStringSubmatch(frontMatter[1]); title != nil {
			parsed.title = title[1]
		}
	}

	paragraphs := splitParagraphs(text)
	if parsed.title == "" && len(paragraphs) > 0 {
		if heading := headingPattern.FindStringSubmatch(paragraphs[0]); heading != nil {
			parsed.title = heading[1] + heading[2]
		}
	}
	parsed.title = job.TruncateString(cmp.Or(parsed.title, path.Base(stem)), maxTitleBytes)
	parsed.passages = buildPassages(paragraphs)
	return parsed
}

func splitParagraphs(text string) []string {
	var paragraphs, lines []string
	for line := range strings.SplitSeq(text+"\n", "\n") {
		line = strings.TrimRight(line, " \t")
		if line != "" {
			lines = append(lines, line)
		} else if len(lines) > 0 {
			paragraphs = append(paragraphs, strings.Join(lines, "\n"))
			lines = lines[:0]
		}
	}
	return paragraphs
}

// buildPassages joins paragraphs into passages. A heading starts a passage, which also holds the text below it.
func buildPassages(paragraphs []string) []string {
	var passages []string
	var passage string
	var hasBody bool
	for _, paragraph := range paragraphs {
		heading := headingPattern.FindString(paragraph)
		if hasBody && (heading != "" || len(passage)+len("\n\n")+len(paragraph) > maxPassageBytes) {
			passages = append(passages, passage)
			passage = ""
		}

		if passage != "" {
			passage += "\n\n"
		}
		passage += paragraph
		hasBody = heading != paragraph

		for len(passage) > maxPassageBytes {
			end := findSplitIndex(passage)
			passages = append(passages, strings.TrimSpace(passage[:end]))
			passage = strings.TrimSpace(passage[end:])
		}
	}
	if passage != "" {
		passages = append(passages, passage)
	}
	return passages
}

// findSplitIndex returns where to split a text that is longer than maxPassageBytes:
// after a sentence, or else after a line, a word or a character.
func findSplitIndex(text string) int {
	for _, boundary := range []string{". ", "。", "\n", " "} {
		if i := strings.LastIndex(text[:maxPassageBytes], boundary); i > maxPassageBytes/2 {
			return i + len(boundary)
		}
	}

	end := maxPassageBytes
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return end
}
