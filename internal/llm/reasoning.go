package llm

import (
	"slices"
	"strings"
	"unicode"
)

// reasoningTags delimits a model's reasoning, where a server leaves it at the start of the content.
type reasoningTags struct {
	opening, closing string
	// mayOpenInPrompt is set if a chat template may write the opening tag, so that the content has only the closing one.
	mayOpenInPrompt bool
	// isOrdinaryMarkup is set if prompts also ask for these tags, as a part of the answer.
	isOrdinaryMarkup bool
	// answerPrefix and answerSuffix may surround the answer that follows the reasoning.
	answerPrefix, answerSuffix string
}

var knownReasoningTags = []reasoningTags{
	{opening: "<think>", closing: "</think>", mayOpenInPrompt: true},
	{opening: "<seed:think>", closing: "</seed:think>", mayOpenInPrompt: true},
	{opening: "<mm:think>", closing: "</mm:think>", mayOpenInPrompt: true},
	{opening: "<thinking>", closing: "</thinking>", isOrdinaryMarkup: true},
	{opening: "<thought>", closing: "</thought>", isOrdinaryMarkup: true},
	{opening: "<reasoning>", closing: "</reasoning>", isOrdinaryMarkup: true},
	{opening: "[THINK]", closing: "[/THINK]"},
	{opening: "◁think▷", closing: "◁/think▷"},
	{opening: "<|channel>thought", closing: "<channel|>"},
	{
		opening:      "<|begin_of_thought|>",
		closing:      "<|end_of_thought|>",
		answerPrefix: "<|begin_of_solution|>",
		answerSuffix: "<|end_of_solution|>",
	},
	{opening: "<|START_THINKING|>", closing: "<|END_THINKING|>", answerPrefix: "<|START_RESPONSE|>", answerSuffix: "<|END_RESPONSE|>"},
	{opening: "<|channel|>analysis<|message|>", closing: "<|channel|>final<|message|>", answerSuffix: "<|return|>"},
}

// removeReasoning returns content without the reasoning blocks at its start. A block that is never closed leaves no answer.
func (c *Chat) removeReasoning(content string) string {
	answer, hasBlock := c.stripReasoningBlock(content)
	if !hasBlock {
		return stripPromptOpenedReasoning(content)
	}
	for hasBlock {
		answer, hasBlock = c.stripReasoningBlock(answer)
	}
	return answer
}

func (c *Chat) stripReasoningBlock(content string) (answer string, hasBlock bool) {
	trimmed := strings.TrimLeftFunc(content, unicode.IsSpace)
	for _, tags := range knownReasoningTags {
		block, isOpened := strings.CutPrefix(trimmed, tags.opening)
		if !isOpened || tags.isOrdinaryMarkup && c.promptContains(tags.opening) {
			continue
		}
		end, isFound := findUnquotedTag(block, tags.closing)
		if !isFound { // The reasoning may have an unbalanced quote or code block.
			end = strings.Index(block, tags.closing)
		}
		if end < 0 {
			return "", true
		}
		return tags.unwrapAnswer(block[end+len(tags.closing):]), true
	}
	return content, false
}

// stripPromptOpenedReasoning removes reasoning that has only a closing tag. Prose that mentions the tag is left as it is.
func stripPromptOpenedReasoning(content string) string {
	for _, tags := range knownReasoningTags {
		if !tags.mayOpenInPrompt {
			continue
		}
		end, isFound := findUnquotedTag(content, tags.closing)
		if !isFound {
			continue
		}
		reasoning := content[:end]
		answer := content[end+len(tags.closing):]
		isMention := strings.Contains(reasoning, tags.opening) || strings.HasSuffix(reasoning, " ") && !strings.HasPrefix(answer, "\n")
		if !isMention {
			return tags.unwrapAnswer(answer)
		}
	}
	return content
}

func (t reasoningTags) unwrapAnswer(text string) string {
	text = strings.TrimPrefix(strings.TrimLeftFunc(text, unicode.IsSpace), t.answerPrefix)
	return strings.TrimSuffix(strings.TrimLeftFunc(text, unicode.IsSpace), t.answerSuffix)
}

// findUnquotedTag returns the index of the first tag that is outside JSON strings, inline code and Markdown code blocks.
func findUnquotedTag(text, tag string) (index int, isFound bool) {
	if !strings.Contains(text, tag) {
		return 0, false
	}
	var isInCodeBlock, isInString, isInInlineCode bool
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '\n':
			isInString = false
			isInInlineCode = false
		case isInString && text[i] == '\\':
			i++
		case text[i] == '"' && !isInInlineCode:
			isInString = !isInString
		case isInString:
		case strings.HasPrefix(text[i:], "```"):
			isInCodeBlock = !isInCodeBlock
			i += len("```") - 1
		case text[i] == '`':
			isInInlineCode = !isInInlineCode
		case !isInCodeBlock && !isInInlineCode && strings.HasPrefix(text[i:], tag):
			return i, true
		}
	}
	return 0, false
}

// promptContains reports whether a message other than the assistant's contains text.
func (c *Chat) promptContains(text string) bool {
	for _, message := range c.Messages {
		if DecodeString(message["role"]) == "assistant" {
			continue
		}
		parts, _ := ParseContent(message["content"])
		for _, part := range parts {
			if strings.Contains(DecodeString(part.Text), text) {
				return true
			}
		}
	}
	return false
}

// findAnswerStart is removeReasoning for content that is still arriving, and had previousLength bytes at the last call.
// It returns the index at which the answer starts. isKnown is false if later content may change that.
func (c *Chat) findAnswerStart(content string, previousLength int, expectsClosingTag bool) (answerIndex int, isKnown bool) {
	// lookbackBytes covers a closing tag and the white space after it. Without it, each delta would search all content.
	const lookbackBytes = 128
	recentContent := content[max(previousLength-lookbackBytes, 0):]
	trimmed := strings.TrimLeftFunc(content, unicode.IsSpace)

	hasReasoning := expectsClosingTag
	mayHaveClosed := false
	for _, tags := range knownReasoningTags {
		isOpened := strings.HasPrefix(trimmed, tags.opening) && (!tags.isOrdinaryMarkup || !c.promptContains(tags.opening))
		if strings.HasPrefix(tags.opening, trimmed) || isOpened && tags.answerSuffix != "" {
			return 0, false
		}
		hasReasoning = hasReasoning || isOpened
		mayHaveClosed = mayHaveClosed || strings.Contains(recentContent, tags.closing)
	}
	if !hasReasoning {
		return 0, true
	}
	if !mayHaveClosed {
		return 0, false
	}

	answer := c.removeReasoning(content)
	mayOpenAgain := slices.ContainsFunc(knownReasoningTags, func(tags reasoningTags) bool { return strings.HasPrefix(tags.opening, answer) })
	return len(content) - len(answer), !mayOpenAgain && len(answer) < len(content) && strings.HasSuffix(content, answer)
}

// hasPromptOpenedReasoning reports whether content starts with reasoning that has only a closing tag.
func (c *Chat) hasPromptOpenedReasoning(content string) bool {
	_, hasBlock := c.stripReasoningBlock(content)
	return !hasBlock && len(stripPromptOpenedReasoning(content)) < len(content)
}
