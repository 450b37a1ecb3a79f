package tmpl

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
)

// URL is the template of an http or https URL. A job can affect its path segments and query values, but not its origin.
type URL struct {
	text *Text
	// base is the literal text before the first action, parsed.
	base *url.URL
}

// actionMarker precedes the output of each action until Render has checked the path.
// It cannot occur anywhere else, because all other text is percent-encoded.
const actionMarker = "\x00"

var (
	originPattern = regexp.MustCompile(`^(?i:https?)://[^/?#]*`)
	// escapeOrUnsafePattern matches a percent-encoded byte, or a character that must be percent-encoded.
	escapeOrUnsafePattern = regexp.MustCompile(`%[0-9a-fA-F]{2}|[^\w.~:/?#\[\]@!$&'()*+,;=-]`)
)

// ParseURL parses the template of a URL. Its errors quote no part of source, which may contain credentials.
func ParseURL(source string) (*URL, error) {
	text, err := parseWithPrinter(strings.TrimSpace(source), printURLValue)
	if err != nil {
		return nil, err
	}

	// prefix is the literal text before the first action. prefixNode holds it if the template has actions.
	hasActions := text.tree != nil
	prefix := text.literal
	var prefixNode *parse.TextNode
	if hasActions {
		text.tree.Funcs(template.FuncMap{"urlquery": toText}) // printURLValue already escapes, so urlquery must not.
		prefixNode, _ = text.tree.Root.Nodes[0].(*parse.TextNode)
		if prefixNode != nil {
			prefix = string(prefixNode.Text)
		}
	}
	escapedPrefix, base, err := parseURLPrefix(prefix, hasActions)
	if err != nil {
		return nil, err
	}

	for _, node := range text.literalNodes {
		node.Text = []byte(escapeURLLiteral(string(node.Text)))
	}
	if hasActions {
		prefixNode.Text = []byte(escapedPrefix) // Unlike in the loop above, the origin stays unescaped.
	} else {
		text.literal = escapedPrefix
	}
	return &URL{text: text, base: base}, nil
}

// parseURLPrefix validates the literal text at the start of a URL template, which must contain the whole origin.
// It returns that text with its path and query escaped, both as a string and parsed.
func parseURLPrefix(prefix string, hasActions bool) (escapedPrefix string, base *url.URL, err error) {
	origin := originPattern.FindString(prefix)
	if hasActions && origin == prefix {
		return "", nil, errors.New("the scheme, host and port cannot come from a template: write them out, and a / after them")
	}
	if origin == "" {
		return "", nil, errors.New("it must start with http:// or https://")
	}

	escapedPrefix = origin + escapeURLLiteral(prefix[len(origin):])
	base, err = url.Parse(escapedPrefix)
	if err != nil || base.Hostname() == "" || !isValidPort(base.Port()) {
		return "", nil, errors.New("it has no valid host and port (in a password, write characters such as / and # as %2F and %23)")
	}

	// An action can extend the last segment of the prefix, as in "/.{{.input}}", so Render checks that segment.
	checkedPath := base.Path
	if hasActions {
		checkedPath += "x"
	}
	if hasDotSegment(checkedPath) {
		return "", nil, errors.New(`its path cannot hold a "." or ".." segment`)
	}
	return escapedPrefix, base, nil
}

func printURLValue(value any) string {
	return actionMarker + strings.ReplaceAll(url.QueryEscape(toText(value)), "+", "%20")
}

// isValidPort reports whether port is empty or a number from 0 to 65535.
func isValidPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil
}

// escapeURLLiteral percent-encodes the unsafe characters in text, and keeps its existing escapes. If a path contains any
// unsafe character, net/url decodes and re-encodes all of it, which would turn a %2F from a job into a slash.
func escapeURLLiteral(text string) string {
	return escapeOrUnsafePattern.ReplaceAllStringFunc(text, func(match string) string {
		isEscape := len(match) == 3 && match[0] == '%'
		if isEscape {
			return match
		}
		return url.PathEscape(match)
	})
}

// hasDotSegment reports whether decodedPath has a "." or ".." segment, with either slash as the separator.
// The decoded path is checked because some servers decode a path before they resolve such segments.
func hasDotSegment(decodedPath string) bool {
	isSeparator := func(character rune) bool { return character == '/' || character == '\\' }
	for segment := range strings.FieldsFuncSeq(decodedPath, isSeparator) {
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

// Steps returns the sorted names of the steps that u reads. The result may include AllSteps.
func (u *URL) Steps() []string { return u.text.Steps() }

// Fixed returns the parts of u that are the same for every job and may be credentials: its user information, and the
// query values that contain no action. The query values are still percent-encoded.
func (u *URL) Fixed() (*url.Userinfo, url.Values) {
	literals := []string{u.text.literal}
	for _, node := range u.text.literalNodes {
		literals = append(literals, string(node.Text))
	}
	_, query, _ := strings.Cut(strings.Join(literals, actionMarker), "?")
	query, _, _ = strings.Cut(query, "#")

	values := url.Values{}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(strings.Trim(pair, actionMarker), "=")
		if value != "" && !strings.Contains(value, actionMarker) {
			values.Add(name, value)
		}
	}
	return u.base.User, values
}

// Render returns the URL for the job in scope. It returns an error if an action makes a path segment empty, "." or "..",
// because the URL would then name a different resource.
func (u *URL) Render(scope *Scope) (*url.URL, error) {
	if u.text.tree == nil {
		return new(*u.base), nil
	}
	markedText, err := u.text.Render(scope)
	if err != nil {
		return nil, err
	}

	beforeQuery, _, _ := strings.Cut(markedText, "?")
	for segment := range strings.SplitSeq(beforeQuery, "/") {
		if segment != "" && strings.Trim(segment, actionMarker) == "" {
			return nil, errors.New("a segment of the path would be empty")
		}
	}

	rendered, err := url.Parse(strings.ReplaceAll(markedText, actionMarker, ""))
	if err != nil { // The *url.Error quotes the URL, so only its cause is returned.
		return nil, fmt.Errorf("the rendered URL is not valid: %w", errors.Unwrap(err))
	}
	if hasDotSegment(rendered.Path) {
		return nil, errors.New(`a segment of the path would be "." or ".."`)
	}
	return rendered, nil
}
